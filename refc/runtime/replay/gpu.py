"""Runs a function on a GPU. Work gathers into a batch until the host needs a result.

`traces.py` caches each such batch. The device records it once, and later calls submit it again.
"""

import weakref
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

from refc.abi import commands
from refc.abi.plan import Plan
from refc.elements import Array
from refc.runtime.donation import writable_donors
from refc.runtime.gpu.arrays import DeviceArray, HostMemory
from refc.runtime.gpu.device import Address, Copy, Device, Launch, Memory, Placeholder, PooledDevice
from refc.runtime.memory_cache import CAPACITY, MemoryCache
from refc.runtime.replay import traces
from refc.runtime.replay.frames import DeviceFrame
from refc.runtime.replay.traces import Ask, Batch, Finish, Read, Segment, Tracer, Traces, bound
from refc.runtime.runner import note_stage
from refc.runtime.server import read_integer

Argument = Array | DeviceArray | Address  # Only a region takes addresses.

# A front end sets this to give the results memory of its own library's, by position and size.
RESULT_MEMORY = ContextVar[Callable[[int, int], Memory] | None]("result_memory", default=None)

_MOST_RECORDINGS = 64  # One call keeps at most this many for the next.
# A pooled device has memory of its own, and moving an arena there costs a new graph.
_POOLED_CAPACITY = 1 << 30


@cache
def _cache_of(device: Device) -> MemoryCache[Memory]:
    is_pooled = isinstance(device, PooledDevice)
    return MemoryCache(device.lock, _POOLED_CAPACITY if is_pooled else CAPACITY)


class Replay:
    """Runs one function. No buffer may pass `most_bytes`, which the kernels' indices reach."""

    def __init__(
        self,
        plan: Plan,
        device: Device,
        kernels: Mapping[str, Any],
        constants: Mapping[int, Memory],
        most_bytes: int,
    ) -> None:
        initial: list[Any] = list(plan.registers)
        for symbol, register in plan.symbols.items():
            initial[register] = None if symbol == commands.COPY_SYMBOL else kernels[symbol]
        for register, blob in plan.constants:
            initial[register] = Address(constants[blob], 0)
        self._plan, self.device = plan, device
        self._dynamic = [n for n, place in enumerate(plan.inputs) if place.sizes]
        self._donors = dict.fromkeys(plan.donors, device)
        self._frame_type = _PooledFrame if isinstance(device, PooledDevice) else _FixedFrame
        self._traces = Traces(plan, initial, most_bytes, self._frame_type.LOOP_LAUNCHES)
        self.idle_frames: list[Any] = []

    def __call__(self, arguments: Sequence[Any]) -> list[DeviceArray]:
        donors = writable_donors(arguments, self._donors) if self._donors else ()
        if self._plan.device is None:
            kind: Hashable = (*[arguments[n].shape for n in self._dynamic], *donors)
        else:
            kind = _layout_of(arguments)
        with self.device.lock:
            frame: _Frame = self.idle_frames.pop() if self.idle_frames else self._new_frame()
            frame.position, frame.is_used = 0, True
            try:
                results = frame.run(arguments, donors, kind)
            except BaseException as error:
                note_stage(error, self._plan, frame.position)
                raise
            if frame.has_grown:
                _cache_of(self.device).account(frame)
            self.idle_frames.append(frame)
        return results

    def _new_frame(self) -> "_Frame":
        frame = self._frame_type(self._traces, self.device)
        frame.function = weakref.ref(self)
        return frame


def _layout_of(addresses: Sequence[Address]) -> Hashable:
    """Returns all that a region's commands can tell of its arguments."""
    first: dict[Memory, int] = {}
    return tuple(
        (first.setdefault(memory, n), offset, isinstance(memory, HostMemory))
        for n, (memory, offset) in enumerate(addresses)
    )


class _Frame(DeviceFrame[Memory]):
    """Holds the arenas of one call. Later calls reuse them."""

    def __init__(self, cached: Traces, device: Device) -> None:
        super().__init__()
        self._traces, self._device, self._inputs = cached, device, len(cached.plan.inputs)
        self._nothing = device.allocate(1)  # Memory that needs no byte still needs an address.
        self._kept = [self._nothing] * (len(cached.placeholders) - self._inputs)

    def held_bytes(self) -> int:
        return sum(memory.size for memory in self._kept) + super().held_bytes()

    def release_memory(self) -> list[Memory]:
        self._kept = [self._nothing] * len(self._kept)
        return super().release_memory()

    def run(
        self, arguments: Sequence[Any], donors: Sequence[int], key: Hashable
    ) -> list[DeviceArray]:
        cached, device = self._traces, self._device
        if cached.cost > traces.MOST_COST:
            cached.clear()
        try:
            memories = [x.memory for x in arguments]
        except AttributeError:
            memories = list(map(self._placed, range(len(arguments)), arguments))
        memories += self._kept
        path, tracer = [cached.root], None
        while True:
            if (segment := path[-1].following.get(key)) is None:
                tracer = tracer or Tracer(cached, device, arguments, donors, path)
                segment = tracer.trace_segment(key)
            path.append(segment)
            for number, size in segment.arenas.items():
                self._needs[number] = size
                if memories[number].size < size:
                    self._grow(memories, number, size)
            if segment.results:
                self._allocate_results(segment, memories)
            step, key, self.position = segment.step, None, segment.furthest
            if segment.batch:
                submit = self._recording(segment.batch, memories)
                if type(step) is Ask and step.hook and step.hook.time_submission:
                    segment.batch.recording = None  # Reusing it would build a graph while timed.
                    step.hook.time_submission(device, partial(submit, memories))
                else:
                    submit(memories)
            if type(step) is Finish:
                return self._finish(step, arguments, memories)
            if type(step) is Read:
                key = self._read(step, arguments, memories)
            elif type(step) is Copy:
                _transfer(step, memories)
            elif type(step) is Ask:
                if step.hook:
                    device.wait_until_done(self._nothing)
                tracer = tracer or Tracer(cached, device, arguments, donors, path)
                tracer.serve_step(step, memories)

    def _placed(self, position: int, x: Argument) -> Memory:
        return self._stage(position, self._device, x) if isinstance(x, np.ndarray) else x.memory

    def _grow(self, memories: list[Memory], number: int, size: int) -> None:
        """Drops the old arena first, so that the device need not hold both."""
        place, self.has_grown = number - self._inputs, True
        memories[number] = self._kept[place] = self._nothing
        memories[number] = self._kept[place] = self._device.allocate(size)

    @abstractmethod
    def _allocate_results(self, segment: Segment, memories: list[Memory]) -> None: ...

    @abstractmethod
    def _recording(self, batch: Batch, memories: list[Memory]) -> Callable[[list[Memory]], None]:
        """Returns a function that submits the batch, given these memories."""

    def _finish(
        self, step: Finish, arguments: Sequence[Any], memories: list[Memory]
    ) -> list[DeviceArray]:
        """A result whose memory is an input's is that donated argument."""
        device, inputs = self._device, self._inputs
        return [
            arguments[n] if n < inputs else DeviceArray(device, memories[n], shape, dtype)
            for n, shape, dtype in step.results
        ]

    def _read(self, step: Read, arguments: Sequence[Any], memories: list[Memory]) -> int:
        memory, offset = step.address
        if type(memory) is Placeholder and memory.number < self._inputs:
            given = arguments[memory.number]
            if isinstance(given, np.ndarray):  # No call writes it, so there is no need to wait.
                return read_integer(Address(HostMemory(given), offset), step.width)
        return read_integer(bound(step.address, memories), step.width)


class _PooledFrame(_Frame):
    LOOP_LAUNCHES = 4096
    _device: PooledDevice

    def _allocate_results(self, segment: Segment, memories: list[Memory]) -> None:
        given, allocate = RESULT_MEMORY.get(), self._device.allocate
        for number, position, size in segment.results:
            memories[number] = given(position, size) if given else allocate(size)

    def _recording(self, batch: Batch, memories: list[Memory]) -> Callable[[list[Memory]], None]:
        if batch.recording is None:
            batch.recording = self._device.record_open(batch.work)
        return batch.recording


class _FixedFrame(_Frame):
    """Serves a device whose recordings name their memory. Results reuse theirs, so few are made."""

    LOOP_LAUNCHES = 128  # Batches are small here, since new memory needs a new recording.

    def __init__(self, cached: Traces, device: Device) -> None:
        super().__init__(cached, device)
        # It keeps those of this call and the two before, as a caller's loop holds one result.
        self._recordings: list[dict[Hashable, Callable[[], None]]] = [{}, {}, {}]

    def release_memory(self) -> list[Memory]:
        self._recordings = [{}, {}, {}]
        return super().release_memory()

    def run(
        self, arguments: Sequence[Any], donors: Sequence[int], key: Hashable
    ) -> list[DeviceArray]:
        self._recordings = [{}, *self._recordings[:-1]]
        return list(map(self._lend, super().run(arguments, donors, key)))

    def _allocate_results(self, segment: Segment, memories: list[Memory]) -> None:
        for number, _, size in segment.results:
            memories[number] = self._result_memory(number, self._device, size)

    def _recording(self, batch: Batch, memories: list[Memory]) -> Callable[[list[Memory]], None]:
        key = (batch, *map(memories.__getitem__, batch.numbers))
        known = (recordings[key] for recordings in self._recordings if key in recordings)
        submit = next(known, None) or self._device.record(
            [_bound_work(item, memories) for item in batch.work]
        )
        if len(self._recordings[0]) < _MOST_RECORDINGS:
            self._recordings[0][key] = submit
        return lambda _: submit()


def _bound_work(item: Launch | Copy, memories: Sequence[Memory]) -> Launch | Copy:
    if isinstance(item, Copy):
        return Copy(bound(item.source, memories), bound(item.target, memories), item.size)
    return Launch(item.kernel, item.tasks, tuple(bound(x, memories) for x in item.arguments))


def _transfer(copy: Copy, memories: Sequence[Memory]) -> None:
    source, target = bound(copy.source, memories), bound(copy.target, memories)
    if isinstance(source.memory, HostMemory):
        target.write(source.memory.bytes_from(source.offset)[: copy.size])
    else:
        source.memory.read(source.offset, target.memory.bytes_from(target.offset)[: copy.size])
