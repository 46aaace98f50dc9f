"""What the GPU targets share between the schedules and their emitters."""
