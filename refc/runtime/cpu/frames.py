"""The registers and the memory of one call on the CPU. Later calls reuse them, one at a time."""

import math
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from refc.abi import commands, requests
from refc.abi.plan import Plan
from refc.abi.signatures import TensorSpec
from refc.elements import Array
from refc.host import calls
from refc.runtime.cpu.buffers import HOST_CACHE, Buffer, array_at
from refc.runtime.cpu.pool import Pool
from refc.runtime.donation import unshared
from refc.runtime.memory_cache import CachedFrame
from refc.runtime.server import Server

_SMALL_BYTES = 4096  # The C library has this many at hand, on pages that are in use already.
_BUFFERS_PER_RESULT = 2  # A caller's loop holds one result while the next is computed.
# A frame has few arenas, so it can afford huge pages even for small ones.
_new_arena = partial(Buffer, huge_from=256 << 10)


class Frame(CachedFrame[Buffer], Server):
    """A result's memory is reused once the caller drops it, since fresh pages are slow.

    The outputs at the positions `preallocated` are made before a call, and the rest on request.
    """

    def __init__(self, plan: Plan, pool: Pool, words: Array, preallocated: Collection[int]) -> None:
        registers = np.array(plan.registers, np.int64)
        self.plan, self._threads = plan, pool.threads
        self.registers = registers.data  # A memoryview is quicker to index than an array.
        self.address = registers.ctypes.data
        self.replay_alone, self.replay_shared = pool.replays(words, registers)
        self._kernel_arguments = Buffer(8 * plan.most_arguments)
        self.registers[commands.ARGUMENTS] = self._kernel_arguments.address
        self._arenas: dict[int, Buffer] = {}  # The key is the register of an arena's capacity.
        self._bindings: dict[int, Array] = {}  # The key is the register of a binding's address.
        self._result_buffers: list[list[Buffer]] = [[] for _ in plan.outputs]
        self.makers: list[Callable[[], Any]] = [
            self._maker(position) if position in preallocated else lambda: None
            for position in range(len(plan.outputs))
        ]
        # These belong to the call that is running.
        self.arguments: Sequence[Array] = ()
        self._is_unshared: Sequence[bool] = ()
        self._requested: dict[int, Buffer | Array] = {}

    def _maker(self, position: int) -> Callable[[], Any]:
        spec: Any = self.plan.signature.outputs[position]
        shape, dtype = spec
        if (size := math.prod(shape) * dtype.itemsize) <= _SMALL_BYTES:
            return partial(np.empty, shape, dtype)
        # A cycle would keep a dropped frame's memory until the garbage collector runs.
        frame = weakref.proxy(self)
        return lambda: frame._result_buffer(position, size).lend(shape, dtype)

    def _result_buffer(self, position: int, size: int) -> Buffer:
        kept = self._result_buffers[position]
        for buffer in kept:
            if size <= buffer.size <= 2 * size and buffer.is_free:
                return buffer
        if size <= _SMALL_BYTES:
            buffer = Buffer(size)
        else:
            self.has_grown, buffer = True, HOST_CACHE.take(size, Buffer)
        kept[:] = [*kept, buffer][-_BUFFERS_PER_RESULT:]
        return buffer

    def finish(self, results: list[Array]) -> None:
        """Fills in the results that were made on request, now that all their sizes are known."""
        for position, result in self._requested.items():
            if isinstance(result, Buffer):
                shape = self.plan.output_shape(position, self.registers)
                result = result.lend(shape, self.plan.signature.outputs[position].dtype)
            results[position] = result
        self.arguments, self._is_unshared, self._requested = (), (), {}

    def allocate_result(self, request: requests.Result, position: int, size: int) -> int:
        buffer = self._requested[position] = self._result_buffer(position, size)
        return buffer.address

    def writable_donor(self, position: int) -> Array | None:
        if not self._is_unshared:
            starts = [self.registers[place.address] for place in self.plan.inputs]
            self._is_unshared = unshared(starts, [array.nbytes for array in self.arguments])
        return self.arguments[position] if self._is_unshared[position] else None

    def donate(self, request: Any, position: int, donor: Array) -> Any:
        self._requested[position] = donor
        return self.registers[self.plan.inputs[request.donor].address]

    def allocate_arena(self, request: requests.Arena, size: int) -> int:
        if request.capacity in self._arenas:  # It goes first, so the old and the new never add up.
            HOST_CACHE.give_back(self._arenas.pop(request.capacity))
        self.has_grown, copies = True, self._threads if type(request) is requests.Scratch else 1
        buffer = self._arenas[request.capacity] = HOST_CACHE.take(size * copies, _new_arena)
        return buffer.address

    def bind(
        self, request: requests.Lapack, ins: Sequence[TensorSpec], outs: Sequence[TensorSpec]
    ) -> None:
        from refc.host.lapack.binding import bind  # Most programs never need this module.

        with calls.explaining_errors(request.target, request.location):
            binding = bind(request.target, request.config, ins, outs)
        tasks = binding.tasks(self._threads)
        has_own_threads = tasks == 1 and binding.may_use_threads
        self.registers[request.tasks] = commands.OWN_THREADS if has_own_threads else tasks
        words = self._bindings[request.binding] = binding.encode(tasks)
        self.registers[request.binding] = words.ctypes.data
        self.registers[request.workspace] = tasks * binding.workspace_bytes

    def read(self, address: int, spec: Any) -> Array:
        return array_at(address, *spec)

    def write(self, address: int, array: Array) -> None:
        array_at(address, array.shape, array.dtype)[...] = array

    def _buffers(self) -> list[Buffer]:
        return [*self._arenas.values(), *(x for kept in self._result_buffers for x in kept)]

    def held_bytes(self) -> int:
        return sum(buffer.footprint for buffer in self._buffers())

    def needed_bytes(self) -> int:
        return sum(self.registers[request.size] for request in self.plan.allocations)

    def release_memory(self) -> list[Buffer]:
        free = [buffer for buffer in self._buffers() if buffer.is_free]
        for capacity in self._arenas:
            self.registers[capacity] = 0
        self._arenas, self._result_buffers = {}, [[] for _ in self.plan.outputs]
        return free
