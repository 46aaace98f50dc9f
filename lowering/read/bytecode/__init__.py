"""This package reads MLIR's bytecode, versions 0 to 6, and the VHLO of portable artifacts.

Whatever is wrong with the bytes raises `ValueError`, which `ops.read_module` reports.
"""
