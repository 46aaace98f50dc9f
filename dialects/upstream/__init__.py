"""MLIR's own dialects, such as `arith`, `scf` and `tensor`, and torch-mlir's `tm_tensor`."""
