"""Allocates memory and places arrays on any device. A device of None is the host."""

from typing import Any

import numpy as np

from refc.elements import DTYPES, NAMES, Array
from refc.errors import ArgumentError
from refc.options import device_named
from refc.runtime.cpu.buffers import Buffer
from refc.runtime.gpu import dlpack
from refc.runtime.gpu.arrays import DeviceArray, HostMemory
from refc.runtime.gpu.device import Device, Memory, PooledDevice
from refc.runtime.gpu.drivers import cuda_device_of, open_device


def allocate(device: Device | None, size: int) -> Memory:
    if device is None:
        return HostMemory(Buffer(size).lend((size,), np.dtype(np.uint8)))
    with device.lock:
        return device.allocate(size)


def copy_to(device: Device | None, array: Array, dtype: np.dtype[Any]) -> DeviceArray:
    if device is None:
        return DeviceArray.on_host(np.array(array, dtype, order="C"))
    with device.lock:
        return DeviceArray(device, device.holding(np.asarray(array, dtype)), array.shape, dtype)


def asdevicearray(array: Any, device: str | None = None) -> DeviceArray:
    """Returns `array` on a device, such as "vulkan" or "opencl:1".

    Another library's CUDA tensor stays on its GPU by default, and shares its memory with the
    result. Any other array is copied, by default to "cpu".
    """
    if device is None:
        ordinal = dlpack.cuda_ordinal_of(array)
        device = "cpu" if ordinal is None else cuda_device_of(ordinal)
    driver, number = device_named(device)
    opened = None if driver in ("cpu", "reference") else open_device(driver, number)
    if isinstance(opened, PooledDevice) and opened.can_borrow(array):
        with opened.borrowed([array], lasts=True) as borrowed:
            [array] = borrowed
    if isinstance(array, DeviceArray) and array.device is opened:
        return array
    try:
        array = np.asarray(array)
    except TypeError as error:
        raise ArgumentError(f"this array cannot be copied to {device}: {error}") from None
    if (dtype := array.dtype.newbyteorder("=")) not in NAMES:
        raise ArgumentError(f"a device cannot hold an array of {array.dtype}")
    # A call checks a dtype by its identity, so this takes the canonical object.
    return copy_to(opened, array, DTYPES[NAMES[dtype]])
