"""This package lowers TOSA. Its constants, loops and branches have StableHLO's lowerings."""
