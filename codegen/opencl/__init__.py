"""This package emits OpenCL C for the `opencl` target."""
