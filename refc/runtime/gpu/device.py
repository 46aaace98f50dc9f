"""This module defines the interface that a GPU driver implements.

A driver is a module with `devices() -> Sequence[Device]`, the best first. It raises `Unavailable`
if it finds none. A device has one queue: all that is asked of it happens in order. Its callers
hold its `lock`. Memory, kernels and recordings are freed once nothing refers to them and the queue
is done with them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refc.elements import Array
from refc.errors import ArtifactError
from refc.runtime.locks import ForkSafeLock


class Unavailable(ArtifactError):
    """An error that says what is missing, and the command that installs it."""


class Memory(ABC):
    """Bytes on a device, aligned to 64. Arrays here are contiguous, of uint8, and not empty."""

    size: int
    is_borrowed = False  # Memory from another library may share its bytes with other memory.
    is_writable = True

    @property
    def extent(self) -> tuple[int, int]:
        """A start and a size, which overlap another memory's if the two share bytes."""
        return id(self), 1

    def hold(self) -> None:
        """Lets memory that was borrowed for one call be used after it."""
        return

    @abstractmethod
    def write(self, offset: int, source: Array) -> None:
        """Copies bytes to the device. `source` may change as soon as this returns."""

    @abstractmethod
    def read(self, offset: int, target: Array) -> None:
        """Copies bytes from the device, after waiting for all that was submitted."""

    def dlpack_device(self) -> tuple[int, int]:
        raise BufferError("this device's memory cannot be shared through DLPack")

    def dlpack(self, owner: Any, **request: Any) -> Any:
        """Returns what `__dlpack__` does for `owner`, the `DeviceArray` over this memory."""
        raise BufferError("this device's memory cannot be shared through DLPack")


class Placeholder(Memory):
    """A stand-in for memory that differs between calls: an argument, a result or an arena."""

    def __init__(self, number: int) -> None:
        self.number = number  # It is a position in a call's list of memories.

    def write(self, offset: int, source: Array) -> None:
        raise TypeError("a placeholder holds no bytes")

    def read(self, offset: int, target: Array) -> None:
        raise TypeError("a placeholder holds no bytes")


class Address(NamedTuple):
    memory: Memory
    offset: int  # It is a multiple of 64 when a kernel takes it.

    def write(self, array: Array) -> None:
        if array.size:
            self.memory.write(self.offset, np.ascontiguousarray(array).reshape(-1).view(np.uint8))

    def read(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        array = np.empty(shape, dtype)
        if array.size:
            self.memory.read(self.offset, array.reshape(-1).view(np.uint8))
        return array


class Kernel(NamedTuple):
    target: str
    code: bytes
    threads: int  # A workgroup has so many.
    is_pointer: tuple[bool, ...]  # It has a flag for each argument after the task's number.
    shared_bytes: int = 0  # A workgroup needs so much shared memory.


class Launch(NamedTuple):
    kernel: Any  # `Device.load` returned it.
    tasks: int  # It is any number from 1, however few one launch of the device's API takes.
    arguments: tuple[Address | int, ...]  # An integer is passed as 64 bits.


class Copy(NamedTuple):
    source: Address
    target: Address
    size: int  # It is not 0, and the two ranges do not overlap.


class Device(ABC):
    name: str  # It names the hardware.
    targets: Collection[str]  # It loads the code of these targets.
    features: Collection[str]  # `codegen/gpu/needs.py` names them.
    threads: int  # A workgroup may have so many threads,
    shared_bytes: int  # and so much shared memory.
    survives_fork = False  # A vendor's driver has threads and handles that a child lacks.

    def __init__(self) -> None:
        self.lock = ForkSafeLock("the device", self.survives_fork)

    def holding(self, array: Array) -> Memory:
        memory = self.allocate(max(array.nbytes, 1))
        Address(memory, 0).write(array)
        return memory

    def wait_until_done(self, memory: Memory) -> None:
        """Waits for all that was submitted, as a read of `memory` would."""
        memory.read(0, np.empty(1, np.uint8))

    def timed(self, submit: Callable[[], None]) -> float | None:
        """Submits the work. A device with a clock of its own waits, and returns the seconds."""
        submit()
        return None

    def load_all(self, kernels: Sequence[Kernel]) -> list[Any]:
        """Loads several kernels. A driver that can compile them at once overrides this."""
        return list(map(self.load, kernels))

    @abstractmethod
    def allocate(self, size: int) -> Memory:
        """Allocates `size` bytes, which is not 0. Raises `MemoryError` if that is too much."""

    @abstractmethod
    def load(self, kernel: Kernel) -> Any:
        """Returns a hashable handle. Raises `ArtifactError` if the device cannot run the kernel."""

    @abstractmethod
    def record(self, work: Sequence[Launch | Copy]) -> Callable[[], None]:
        """Returns a function that submits the work, in order, each time it is called."""


class PooledDevice(Device):
    """A device that allocates cheaply, and whose recordings serve for any memory.

    It shares its memory with other libraries, too.
    """

    @abstractmethod
    def record_open(self, work: Sequence[Launch | Copy]) -> Callable[[Sequence[Memory]], None]:
        """Records work on `Placeholder`s. Each submission lists what they stand for."""

    def record(self, work: Sequence[Launch | Copy]) -> Callable[[], None]:
        return partial(self.record_open(work), ())

    @abstractmethod
    def can_borrow(self, value: Any) -> bool:
        """Returns whether `value` is another library's tensor, on a device of this driver."""

    @abstractmethod
    def borrowed(self, values: Sequence[Any], lasts: bool = False) -> AbstractContextManager[Any]:
        """Yields a list of `values`, with a `DeviceArray` over each tensor that can be borrowed.

        Work in the block runs after what their owners have queued, and before what those queue
        later. With `lasts`, the arrays may be used after the block.
        """
