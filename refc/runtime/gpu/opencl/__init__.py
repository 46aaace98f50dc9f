"""The OpenCL driver, on pyopencl."""

from refc.runtime.gpu.opencl.device import devices

__all__ = ["devices"]
