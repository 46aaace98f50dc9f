"""The schedules for a scatter that has many updates, whose targets may collide."""
