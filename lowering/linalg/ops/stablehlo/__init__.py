"""This package lowers the ops of StableHLO, in one file for each file of the dialect."""
