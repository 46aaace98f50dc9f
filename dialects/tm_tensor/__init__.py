"""This package defines `tm_tensor`, the ops with which torch-mlir goes beyond linalg."""
