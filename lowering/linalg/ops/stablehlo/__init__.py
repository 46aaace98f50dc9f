"""This package lowers the ops of StableHLO."""
