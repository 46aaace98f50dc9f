"""Helpers that the passes of the input phase share. None of them is a pass."""
