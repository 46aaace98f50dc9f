"""The memory that a replay in Python keeps for a call's arguments and results."""

import weakref
from typing import TypeVar

from refc.elements import Array
from refc.runtime.arrays import allocate
from refc.runtime.gpu.arrays import DeviceArray
from refc.runtime.gpu.device import Address, Device, Memory, PooledDevice
from refc.runtime.memory_cache import Block, CachedFrame

B = TypeVar("B", bound=Block)


class DeviceFrame(CachedFrame[B]):
    """One call leaves its memory for the next, so that work recorded on it stays valid."""

    position = 0  # The running call may have submitted its commands up to here.

    def __init__(self) -> None:
        self._staged: dict[int, Memory] = {}
        self._results: dict[int, list[Memory]] = {}  # Each result keeps its latest two memories.
        self._lent = weakref.WeakValueDictionary[Memory, DeviceArray]()
        self._needs: dict[int, int] = {}  # The last call used this many bytes of each memory.

    def held_bytes(self) -> int:
        results = (memory for kept in self._results.values() for memory in kept)
        return sum(memory.size for memory in (*self._staged.values(), *results))

    def needed_bytes(self) -> int:
        return sum(self._needs.values())

    def release_memory(self) -> list[B]:
        """Returns nothing, since the device's own allocator passes the memory on."""
        self._staged, self._results, self._needs = {}, {}, {}
        return []

    def _stage(self, key: int, device: Device, array: Array) -> Memory:
        """Copies an argument from the host to the device."""
        self._needs[key] = array.nbytes
        if key not in self._staged or self._staged[key].size < array.nbytes:
            self.has_grown = True
            self._staged[key] = device.allocate(max(array.nbytes, 1))
        Address(self._staged[key], 0).write(array)
        return self._staged[key]

    def _result_memory(self, key: int, device: Device | None, size: int) -> Memory:
        """Reuses the memory of a result that the caller has dropped."""
        # NumPy's views of a result on the host may outlive it, and a pool reuses memory itself.
        if device is None or isinstance(device, PooledDevice):
            return allocate(device, size)
        kept = self._results.get(key, [])
        free = (old for old in kept if size <= old.size <= 2 * size and old not in self._lent)
        memory = next(free, None) or allocate(device, size)
        self._needs[key] = size
        self.has_grown |= memory not in kept
        self._results[key] = [*[old for old in kept if old is not memory][-1:], memory]
        return memory

    def _lend(self, result: DeviceArray) -> DeviceArray:
        """Keeps the result's memory from being reused while the result lives."""
        self._lent[result.memory] = result
        return result
