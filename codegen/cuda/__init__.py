"""This package emits CUDA C++ for the `cuda` target."""
