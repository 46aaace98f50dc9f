"""Serves the requests that a function's commands make of the host."""

import ctypes
from typing import Any

import numpy as np

from refc.runtime.gpu.arrays import HostMemory
from refc.runtime.gpu.device import Address


def as_address(buffer: Address | int, size: int) -> Address:
    """Of one of those buffers, which on the CPU is a plain address."""
    if isinstance(buffer, Address):
        return buffer
    contents: Any = (ctypes.c_char * size).from_address(buffer)
    return Address(HostMemory(np.frombuffer(contents, np.uint8)), 0)
