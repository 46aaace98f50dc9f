"""Loads artifacts and runs them. On the CPU, this imports neither xDSL nor Numba."""
