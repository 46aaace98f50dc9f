"""Lowerings of TOSA. Constants, loops and branches have StableHLO's."""
