"""This module holds what a CUDA device and its emulator share: flat addresses, and grids."""

from refc.abi.gpu import MOST_STATIC_SHARED_BYTES
from refc.errors import ArtifactError
from refc.runtime.gpu.device import Address, Kernel, Memory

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


def grids_of(tasks: int) -> list[tuple[int, int]]:
    """Cuts a launch into grids, and returns each one's first task and its number of blocks."""
    return [(first, min(MOST_BLOCKS, tasks - first)) for first in range(0, tasks, MOST_BLOCKS)]
