"""What ops are: their syntax, constraints and NumPy meaning."""
