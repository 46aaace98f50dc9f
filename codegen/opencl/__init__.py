"""The `opencl` target."""
