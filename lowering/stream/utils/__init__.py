"""Helpers that the passes of the stream phase share. None of them is a pass."""
