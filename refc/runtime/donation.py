"""Decides which donated arguments a call may really write. The program copies any other."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refc.elements import Array
from refc.runtime.gpu.arrays import DeviceArray
from refc.runtime.gpu.device import Device


def unshared(starts: Sequence[int], sizes: Sequence[int]) -> list[bool]:
    """Returns whether each range of addresses overlaps no other. An empty one counts as a byte."""
    firsts = np.array(starts, np.int64)
    ends = firsts + np.maximum(sizes, 1)
    overlaps = np.sort(firsts).searchsorted(ends) - np.sort(ends).searchsorted(firsts, "right")
    alone: list[bool] = (overlaps == 1).tolist()
    return alone


def writable_donors(arguments: Sequence[Any], donors: Mapping[int, Device | None]) -> list[int]:
    """Returns the donors that are on the given devices, and share no other argument's bytes."""
    if not donors:
        return []
    memories = [x.memory for x in arguments if type(x) is DeviceArray]
    are_apart = len(set(memories)) == len(memories) and not any(x.is_borrowed for x in memories)
    if are_apart and all(donors.values()):
        held = (n for n in donors if type(arguments[n]) is DeviceArray)
        return [n for n in held if arguments[n].device is donors[n]]
    is_unshared = unshared(*zip(*map(_extent_of, arguments), strict=True))
    return [n for n, gpu in donors.items() if is_unshared[n] and _can_write(arguments[n], gpu)]


def _extent_of(x: Array | DeviceArray) -> tuple[int, int]:
    return x.memory.extent if isinstance(x, DeviceArray) else (x.ctypes.data, x.nbytes)


def _can_write(x: Array | DeviceArray, device: Device | None) -> bool:
    if isinstance(x, DeviceArray):
        return x.device is device and x.memory.is_writable
    return device is None
