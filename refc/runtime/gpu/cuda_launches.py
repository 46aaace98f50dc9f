"""This module holds what a CUDA device and its emulator share: flat addresses, and grids."""

from collections.abc import Sequence

import numpy as np

from refc.abi.gpu import MOST_STATIC_SHARED_BYTES
from refc.errors import ArtifactError
from refc.runtime.gpu.device import Address, Copy, Kernel, Launch, Memory

MOST_BLOCKS = 2**31 - 1  # One grid has at most so many.
_MOST_PARAMETER_BYTES = 32764


def features_of(capability: int) -> list[str]:
    """Returns a device's features. For compute capability 9.0, `capability` is 90."""
    features = ["f64", "i64", "8-bit storage", "16-bit storage", "subgroups"]
    features += ["asynchronous copies", "tensor cores"] * (capability >= 80)
    return features + ["warp groups"] * (capability == 90)  # Later generations dropped them.


def dynamic_shared_bytes(kernel: Kernel) -> int:
    return kernel.shared_bytes if kernel.shared_bytes > MOST_STATIC_SHARED_BYTES else 0


class FlatMemory(Memory):
    pointer: int


def pointer_to(address: Address) -> int:
    assert isinstance(address.memory, FlatMemory)
    return address.memory.pointer + address.offset


def require_room_for_parameters(kernel: Kernel) -> None:
    if (size := 8 * (1 + len(kernel.is_pointer))) > _MOST_PARAMETER_BYTES:
        raise ArtifactError(
            f"a kernel's arguments take {size} bytes, but CUDA allows {_MOST_PARAMETER_BYTES}"
        )


class Grid:
    """Some of a launch's tasks. `parameters` points to a pointer to each of the kernel's."""

    def __init__(self, launch: Launch, first_task: int, blocks: int) -> None:
        words = [pointer_to(x) if isinstance(x, Address) else x % 2**64 for x in launch.arguments]
        self._values = np.array([first_task, *words], np.uint64)
        self._pointers = self._values.ctypes.data + 8 * np.arange(1 + len(words), dtype=np.uint64)
        self.blocks, self.parameters = blocks, self._pointers.ctypes.data
        self.launch = launch  # which keeps the kernel and the memory alive


def steps_of(work: Sequence[Launch | Copy]) -> list[Grid | Copy]:
    steps: list[Grid | Copy] = []
    for item in work:
        if isinstance(item, Copy):
            steps.append(item)
            continue
        for first in range(0, item.tasks, MOST_BLOCKS):
            steps.append(Grid(item, first, min(MOST_BLOCKS, item.tasks - first)))
    return steps
