"""This package defines scalar computation, for linalg bodies, size arithmetic and kernels."""
