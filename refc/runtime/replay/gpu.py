"""Runs a function on a GPU. Work gathers until the host needs a result.

`traces.py` remembers each such batch. It is recorded once, and submitted again by later calls.
"""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

from refc.abi import commands as abi
from refc.elements import Array
from refc.host import calls, feeds
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.arrays import DeviceArray, HostMemory
from refc.runtime.gpu.device import Address, Copy, Device, Launch, Memory, Placeholder, PooledDevice
from refc.runtime.memory_cache import KEPT_BYTES, Holder, Keeper
from refc.runtime.partial_writes import note_stop
from refc.runtime.replay import traces
from refc.runtime.replay.buffers import Buffers, writable_donors
from refc.runtime.replay.command_loop import Commands, loaded
from refc.runtime.replay.traces import Batch, Call, Load, Return, Stretch, Tracer, Transfer, Watch

Argument = Array | DeviceArray | Address  # a region of a split program takes addresses

# A front end sets this to give the results memory of its own library's, by position and size.
RESULT_MEMORY = ContextVar[Callable[[int, int], Memory] | None]("result_memory", default=None)

_MOST_RECORDINGS = 64  # of one call
_KEPT_IN_A_POOL = 1 << 30  # such a device has memory of its own, and moving an arena costs a graph


@cache
def _keeper_of(device: Device) -> Keeper[Memory]:
    return Keeper(device.lock, _KEPT_IN_A_POOL if isinstance(device, PooledDevice) else KEPT_BYTES)


class Replay:
    def __init__(
        self,
        artifact: Artifact,
        signature: dict[str, Any],
        plan: dict[str, Any],
        device: Device,
        kernels: Mapping[str, Any],
        constants: Mapping[int, Memory],
    ) -> None:
        commands, self.device = Commands(artifact, signature, plan), device
        for symbol, register in plan["symbols"].items():
            commands.initial[register] = None if symbol == abi.COPY_SYMBOL else kernels[symbol]
        for register, blob in plan["constants"]:
            commands.initial[register] = Address(constants[blob], 0)
        self._is_region = "device" in plan  # and so only a part of a call
        self._dynamic = [n for n, place in enumerate(plan["inputs"]) if place["sizes"]]
        self._donors = {x["donor"]: device for x in plan["requests"] if "donor" in x}
        self._calls_host = any(request["kind"] == "call" for request in plan["requests"])
        self._kind_of_frame = _PooledFrame if isinstance(device, PooledDevice) else _FixedFrame
        self._traces = traces.Traces(commands, self._kind_of_frame.LOOP_LAUNCHES)
        self.idle_frames: list[Any] = []

    def __call__(self, arguments: Sequence[Any]) -> list[DeviceArray]:
        donors = writable_donors(arguments, self._donors) if self._donors else ()
        if self._is_region:
            kind: Hashable = _layout_of(arguments)
        else:
            kind = (*[arguments[n].shape for n in self._dynamic], *donors)
        with self.device.lock:
            frame: _Frame = self.idle_frames.pop() if self.idle_frames else self._new_frame()
            frame.position, frame.is_used = 0, True
            try:
                if self._calls_host and not self._is_region:
                    with feeds.for_one_call():
                        results = frame.run(arguments, donors, kind)
                else:
                    results = frame.run(arguments, donors, kind)
            except BaseException as error:
                note_stop(error, self._traces.commands.plan, frame.position)
                raise
            if frame.buffers.has_grown:
                frame.buffers.has_grown = False
                _keeper_of(self.device).settle(frame)
            self.idle_frames.append(frame)
        return results

    def _new_frame(self) -> "_Frame":
        frame = self._kind_of_frame(self._traces, self.device)
        frame.function = weakref.ref(self)
        return frame


def _layout_of(addresses: Sequence[Address]) -> Hashable:
    """All that a region's commands can tell of its arguments."""
    first: dict[Memory, int] = {}
    return tuple(
        (first.setdefault(memory, n), offset, isinstance(memory, HostMemory))
        for n, (memory, offset) in enumerate(addresses)
    )


class _Frame(Holder[Memory], ABC):
    """The arenas of one call. Later calls reuse them."""

    position = 0  # up to which this call may have submitted its commands

    def __init__(self, known: traces.Traces, device: Device) -> None:
        self._traces, self._device, self.buffers = known, device, Buffers()
        self._nothing = device.allocate(1)  # for memory that needs no byte, but an address
        self._inputs = len(known.commands.plan["inputs"])
        self._kept = [self._nothing] * (len(known.placeholders) - self._inputs)

    def held_bytes(self) -> int:
        return sum(memory.size for memory in self._kept) + self.buffers.held_bytes()

    def needed_bytes(self) -> int:
        return sum(self.buffers.needs.values())

    def give_up(self) -> list[Memory]:
        """The device's own allocator passes the memory on."""
        self._kept, self.buffers = [self._nothing] * len(self._kept), Buffers()
        return []

    def run(
        self, arguments: Sequence[Any], donors: Sequence[int], key: Hashable
    ) -> list[DeviceArray]:
        known = self._traces
        if known.cost > traces.MOST_REMEMBERED:
            known.forget()
        try:
            memories = [x.memory for x in arguments]
        except AttributeError:
            memories = list(map(self._placed, range(len(arguments)), arguments))
        memories += self._kept
        passed, tracer = [known.root], None
        while True:
            if (stretch := passed[-1].following.get(key)) is None:
                tracer = tracer or Tracer(known, arguments, donors)
                stretch = tracer.after(passed, key)
            passed.append(stretch)
            for number, size in stretch.arenas.items():
                self.buffers.needs[number] = size
                if memories[number].size < size:
                    self._grow(memories, number, size)
            if stretch.results:
                self._allocate_results(stretch, memories)
            stop, key, self.position = stretch.stop, None, stretch.furthest
            if stretch.batch:
                submit = self._recording(stretch.batch, memories)
                if type(stop) is Watch:
                    stretch.batch.recording = None  # or a graph would be made while it is timed
                    stop.request["submit"](self._device, partial(submit, memories))
                else:
                    submit(memories)
            if type(stop) is Return:
                return self._results(stop, arguments, memories)
            if type(stop) is Load:
                key = self._load(stop, arguments, memories)
            elif type(stop) is Transfer:
                _transfer(stop.copy, memories)
            elif type(stop) is Call:
                self._call(stop, memories)
            elif type(stop) is Watch:
                tracer = tracer or Tracer(known, arguments, donors)
                registers = _BoundRegisters(tracer.registers_after(passed), memories)
                passed.append(stretch)
                self._device.wait_until_done(self._nothing)
                stop.request["notify"](registers)

    def _placed(self, position: int, x: Argument) -> Memory:
        if isinstance(x, np.ndarray):
            return self.buffers.staged(position, self._device, x)
        return x.memory

    def _grow(self, memories: list[Memory], number: int, size: int) -> None:
        """The old arena goes first, so that the device need not hold both."""
        place, self.buffers.has_grown = number - self._inputs, True
        memories[number] = self._kept[place] = self._nothing
        memories[number] = self._kept[place] = self._device.allocate(size)

    @abstractmethod
    def _allocate_results(self, stretch: Stretch, memories: list[Memory]) -> None: ...

    @abstractmethod
    def _recording(self, batch: Batch, memories: list[Memory]) -> Callable[[list[Memory]], None]:
        """A function that submits the batch, given these memories."""

    def _results(
        self, stop: Return, arguments: Sequence[Any], memories: list[Memory]
    ) -> list[DeviceArray]:
        device, inputs = self._device, self._inputs
        return [
            arguments[n] if n < inputs else DeviceArray(device, memories[n], shape, dtype)
            for n, shape, dtype in stop.results
        ]

    def _load(self, stop: Load, arguments: Sequence[Any], memories: list[Memory]) -> int:
        memory, offset = stop.address
        if type(memory) is Placeholder and memory.number < self._inputs:
            given = arguments[memory.number]
            if isinstance(given, np.ndarray):  # which no call writes
                return loaded(Address(HostMemory(given), offset), stop.width)  # with no wait
        return loaded(_bound(stop.address, memories), stop.width)

    def _call(self, stop: Call, memories: list[Memory]) -> None:
        ins = [_bound(address, memories).read(*wanted) for address, wanted in stop.ins]
        request, outs = stop.request, [wanted for _, wanted in stop.outs]
        self._device.lock.release()  # the call may wait for another rank on this device
        try:
            results = calls.call(
                request["target"], ins, request["config"], outs, request["location"]
            )
        finally:
            self._device.lock.acquire()
        for (address, _), result in zip(stop.outs, results, strict=True):
            _bound(address, memories).write(result)


class _PooledFrame(_Frame):
    LOOP_LAUNCHES = 4096
    _device: PooledDevice

    def _allocate_results(self, stretch: Stretch, memories: list[Memory]) -> None:
        given, allocate = RESULT_MEMORY.get(), self._device.allocate
        for number, position, size in stretch.results:
            memories[number] = given(position, size) if given else allocate(size)

    def _recording(self, batch: Batch, memories: list[Memory]) -> Callable[[list[Memory]], None]:
        if batch.recording is None:
            batch.recording = self._device.record_open(batch.work)
        return batch.recording


class _FixedFrame(_Frame):
    """For a device whose recordings name their memory. Results reuse theirs, so few are made."""

    LOOP_LAUNCHES = 128  # few, as new memory needs a new recording

    def __init__(self, known: traces.Traces, device: Device) -> None:
        super().__init__(known, device)
        # Those of this call and the two before, as a caller's loop holds one result at a time.
        self._recordings: list[dict[Hashable, Callable[[], None]]] = [{}, {}, {}]

    def give_up(self) -> list[Memory]:
        self._recordings = [{}, {}, {}]
        return super().give_up()

    def run(
        self, arguments: Sequence[Any], donors: Sequence[int], key: Hashable
    ) -> list[DeviceArray]:
        self._recordings = [{}, *self._recordings[:-1]]
        return list(map(self.buffers.lent, super().run(arguments, donors, key)))

    def _allocate_results(self, stretch: Stretch, memories: list[Memory]) -> None:
        for number, _, size in stretch.results:
            memories[number] = self.buffers.for_result(number, self._device, size)

    def _recording(self, batch: Batch, memories: list[Memory]) -> Callable[[list[Memory]], None]:
        key = (batch, *map(memories.__getitem__, batch.numbers))
        known = (recordings[key] for recordings in self._recordings if key in recordings)
        submit = next(known, None) or self._device.record(
            [_bound_work(item, memories) for item in batch.work]
        )
        if len(self._recordings[0]) < _MOST_RECORDINGS:
            self._recordings[0][key] = submit
        return lambda _: submit()


def _bound(value: Any, memories: Sequence[Memory]) -> Any:
    """With the memory that a placeholder stands for."""
    if type(value) is Address and type(value.memory) is Placeholder:
        return Address(memories[value.memory.number], value.offset)
    return value


def _bound_work(item: Launch | Copy, memories: Sequence[Memory]) -> Launch | Copy:
    bound = partial(_bound, memories=memories)
    if isinstance(item, Copy):
        return Copy(bound(item.source), bound(item.target), item.size)
    return Launch(item.kernel, item.tasks, tuple(map(bound, item.arguments)))


class _BoundRegisters:
    def __init__(self, registers: Mapping[int, Any], memories: Sequence[Memory]) -> None:
        self._registers, self._memories = registers, memories

    def __getitem__(self, register: int) -> Any:
        return _bound(self._registers[register], self._memories)


def _transfer(copy: Copy, memories: Sequence[Memory]) -> None:
    source, target = _bound(copy.source, memories), _bound(copy.target, memories)
    if isinstance(source.memory, HostMemory):
        target.write(source.memory.bytes_from(source.offset)[: copy.size])
    else:
        source.memory.read(source.offset, target.memory.bytes_from(target.offset)[: copy.size])
