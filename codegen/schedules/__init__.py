"""Schedules: for each kind of dispatch, the loops, tiles, vectors and tasks that run it."""
