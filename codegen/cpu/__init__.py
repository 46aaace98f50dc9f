"""The `cpu` target: kernels as Python for Numba, and a command list that native code replays."""
