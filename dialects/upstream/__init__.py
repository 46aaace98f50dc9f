"""This package has a module or a folder for each of MLIR's own dialects, such as `arith`."""
