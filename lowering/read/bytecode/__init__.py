"""MLIR's bytecode, in versions 0 to 6, and the VHLO of StableHLO's portable artifacts.

Whatever is wrong with the bytes raises `ValueError`, which `ops.read_module` reports.
"""
