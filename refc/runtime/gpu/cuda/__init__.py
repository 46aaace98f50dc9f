"""The driver for NVIDIA GPUs, on the CUDA driver API. NVRTC compiles kernels as they load."""

from refc.runtime.gpu.cuda.device import devices

__all__ = ["devices"]
