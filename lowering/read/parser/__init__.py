"""This package parses MLIR text. Each of its parser classes extends the one before it.

`builtin.py` parses types and attributes, `ops.py` parses ops and their locations, `bounded.py`
enforces the limits, and `legacy.py` adds older syntax and has the entry points.
"""
