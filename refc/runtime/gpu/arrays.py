"""This module defines the array that stays on a device between calls."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from refc.elements import Array, describe
from refc.runtime.gpu import dlpack
from refc.runtime.gpu.device import Address, Device, Memory


class HostMemory(Memory):
    """The memory of the `cpu` and `reference` devices, so that one program can serve all."""

    def __init__(self, array: Array) -> None:
        self.array, self.size = array, array.nbytes

    def bytes_from(self, offset: int) -> Array:
        return self.array.reshape(-1).view(np.uint8)[offset:]

    def write(self, offset: int, source: Array) -> None:
        self.bytes_from(offset)[: source.size] = source

    def read(self, offset: int, target: Array) -> None:
        target[:] = self.bytes_from(offset)[: target.size]

    def dlpack_device(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()

    def dlpack(self, owner: Any, **request: Any) -> Any:
        return dlpack.of_array(self.array, **request)


def locked(device: Device | None) -> AbstractContextManager[Any]:
    """Returns the device's lock. A device of None is the host, which needs none."""
    return device.lock if device else nullcontext()


class DeviceArray:
    """An array on a device. A call that takes any of these gives its results as these, too."""

    def __init__(
        self, device: Device | None, memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self.device, self.memory = device, memory  # A device of None is the host.
        self.shape, self.dtype = shape, dtype

    @staticmethod
    def on_host(array: Array) -> "DeviceArray":
        return DeviceArray(None, HostMemory(array), array.shape, array.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        place = self.device.name if self.device else "the host"
        return f"<refc.DeviceArray {describe(self.shape, self.dtype)} on {place}>"

    def to_host(self) -> Array:
        """Returns a copy, once the device has computed it."""
        with locked(self.device):
            return Address(self.memory, 0).read(self.shape, self.dtype)

    def block_until_ready(self) -> "DeviceArray":
        """A call only submits its work. This waits for all that the device has been given."""
        if self.device:
            with self.device.lock:
                self.device.wait_until_done(self.memory)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray becomes a NumPy array only by a copy")
        return np.asarray(self.to_host(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.memory.dlpack_device()

    def __dlpack__(self, **request: Any) -> Any:
        return self.memory.dlpack(self, **request)
