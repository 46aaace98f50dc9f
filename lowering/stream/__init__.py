"""Decides where, when and in which bytes."""
