"""Decides what is one kernel."""
