"""This package turns each dispatch into a kernel: its loops, tiles, vectors and tasks.

`selection.py` is the place to start. `cpu/` and `gpu/` hold the schedules, and the rest is shared.
"""
