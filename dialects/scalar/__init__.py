"""Scalar computation, shared by linalg bodies, size arithmetic and kernels."""
