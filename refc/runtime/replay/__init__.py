"""Replays commands in Python, for the targets that have no native command loop."""
