"""The memory of a call's arguments and results, for the replays that are written in Python."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from refc.elements import Array
from refc.runtime.arrays import allocate
from refc.runtime.donation import unshared
from refc.runtime.gpu.arrays import DeviceArray
from refc.runtime.gpu.device import Address, Device, Memory, PooledDevice


class Buffers:
    """What one call leaves for the next, so that work recorded on it stays valid."""

    def __init__(self) -> None:
        self._staged: dict[int, Memory] = {}
        self._results: dict[int, list[Memory]] = {}  # the latest of each
        self._lent = weakref.WeakValueDictionary[Memory, DeviceArray]()
        self.has_grown = False  # since its frame's keeper last heard
        self.needs: dict[int, int] = {}  # the bytes that the last call used of each memory

    def held_bytes(self) -> int:
        results = (memory for kept in self._results.values() for memory in kept)
        return sum(memory.size for memory in (*self._staged.values(), *results))

    def staged(self, number: int, device: Device, array: Array) -> Memory:
        """A copy of an argument that comes from the host."""
        self.needs[number] = array.nbytes
        if number not in self._staged or self._staged[number].size < array.nbytes:
            self.has_grown = True
            self._staged[number] = device.allocate(max(array.nbytes, 1))
        Address(self._staged[number], 0).write(array)
        return self._staged[number]

    def for_result(self, number: int, device: Device | None, size: int) -> Memory:
        """Reuses what the caller has dropped."""
        # NumPy's views of a result on the host may outlive it, and a pool reuses memory itself.
        if device is None or isinstance(device, PooledDevice):
            return allocate(device, size)
        kept = self._results.get(number, [])
        free = (old for old in kept if size <= old.size <= 2 * size and old not in self._lent)
        memory = next(free, None) or allocate(device, size)
        self.needs[number] = size
        self.has_grown |= memory not in kept
        self._results[number] = [*[old for old in kept if old is not memory][-1:], memory]
        return memory

    def lent(self, result: DeviceArray) -> DeviceArray:
        """Its memory is not reused while it lives."""
        self._lent[result.memory] = result
        return result


def writable_donors(arguments: Sequence[Any], donors: Mapping[int, Device | None]) -> list[int]:
    """Of the donors, each with its device, those that are there and share no argument's bytes."""
    if not donors:
        return []
    memories = [x.memory for x in arguments if type(x) is DeviceArray]
    are_apart = len(set(memories)) == len(memories) and not any(x.is_borrowed for x in memories)
    if are_apart and all(donors.values()):
        return [
            position
            for position, device in donors.items()
            if type(x := arguments[position]) is DeviceArray and x.device is device
        ]
    is_unshared = unshared(*zip(*map(_extent_of, arguments), strict=True))
    return [
        position
        for position, device in donors.items()
        if is_unshared[position] and _can_write(arguments[position], device)
    ]


def _extent_of(x: Array | DeviceArray) -> tuple[int, int]:
    return x.memory.extent if isinstance(x, DeviceArray) else (x.ctypes.data, x.nbytes)


def _can_write(x: Array | DeviceArray, device: Device | None) -> bool:
    if isinstance(x, DeviceArray):
        return x.device is device and x.memory.is_writable
    return device is None
