"""Caches where a function's commands lead, so that a repeated call need not follow them again.

The commands are traced with placeholders for the memory that differs between calls. What they do
then depends only on the arguments' sizes and on the values that the host reads. So a call is a path
through a tree of segments, each of which is a batch of work and then a step of the host's:

    sizes (8, 128) -> [40 launches, read] -+- 1 -> [12 launches, read] -> ...
                                           +- 0 -> [2 launches, return]
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from refc.abi import commands, requests
from refc.abi.plan import Plan
from refc.abi.signatures import TensorSpec
from refc.elements import Array
from refc.runtime.gpu.arrays import HostMemory
from refc.runtime.gpu.device import Address, Copy, Device, Launch, Memory, Placeholder
from refc.runtime.replay.command_loop import advance, require_room
from refc.runtime.server import Server

# The cost of a cached segment is its memory, counted in launches. One function may cache this
# much, and one call half as much.
MOST_COST = 1 << 16
_REGISTERS_PER_LAUNCH = 8  # This many registers take about as much memory as one launch.
_SEGMENT_COST = 4  # An empty segment takes about as much memory as this many launches.

Work = tuple[Launch | Copy, ...]


class Batch:
    """Work that is submitted together. All the segments that come to the same work share one."""

    def __init__(self, work: Work) -> None:
        self.work = work
        operands = chain.from_iterable(x if isinstance(x, Copy) else x.arguments for x in work)
        memories = (x.memory for x in operands if type(x) is Address)
        self.numbers = sorted({x.number for x in memories if type(x) is Placeholder})
        # A `PooledDevice` records a batch once, for any memory.
        self.recording: Callable[[Sequence[Memory]], None] | None = None


class Read(NamedTuple):
    address: Address
    width: int
    register: int


class Ask(NamedTuple):
    """A request that needs the device's data, so that each call must make it anew."""

    number: int
    operands: dict[int, Any]  # This caches the registers that serving it has read.
    hook: requests.Hook | None


class Finish(NamedTuple):
    """Lists the number of each result's memory, its shape and its type."""

    results: list[tuple[int, tuple[int, ...], np.dtype[Any]]]


# A `Copy` here is to or from the host's memory. None only ends a batch.
HostStep = Read | Copy | Ask | Finish | None


class Segment:
    """A call allocates its arenas and results, submits its batch, and takes its host's step."""

    def __init__(self) -> None:
        self.arenas: dict[int, int] = {}  # This holds the bytes that each needs, by its number.
        self.results: list[tuple[int, int, int]] = []  # Each has a number, a position and a size.
        self.batch: Batch | None = None
        self.step: HostStep = None
        self.following: dict[Hashable, Segment] = {}  # The key is the value that the host reads.
        self.changes: dict[int, Any] = {}  # It has written these registers.
        self.end = 0  # This is the position of the next command.
        self.furthest = 0  # This is the greatest position so far, which a loop does not take back.
        self.cost = 0  # This includes all the segments that lead to it.


class Traces:
    """Holds one function's tree. A call's memories are its inputs, then its results and arenas.

    A loop's steps are submitted whenever they come to `loop_launches` launches.
    """

    def __init__(self, plan: Plan, initial: list[Any], most_bytes: int, loop_launches: int) -> None:
        self.plan, self.initial = plan, initial
        self.most_bytes, self.loop_launches = most_bytes, loop_launches
        addresses = [x.address for x in (*plan.inputs, *plan.allocations)]
        registers = dict.fromkeys([*addresses, commands.SCRATCH])
        self.placeholders = {register: Placeholder(n) for n, register in enumerate(registers)}
        self.clear()

    @cached_property
    def decoded(self) -> commands.Decoded:
        return commands.decode(self.plan.commands)

    def clear(self) -> None:
        self.root = Segment()  # It is empty, and a segment follows it for each kind of call.
        self.batches: dict[Work, Batch] = {}
        self.cost = 0


def bound(value: Any, memories: Sequence[Memory]) -> Any:
    """Replaces the placeholder in an address by the memory that it stands for."""
    if type(value) is Address and type(value.memory) is Placeholder:
        return Address(memories[value.memory.number], value.offset)
    return value


class _Overlay(dict[int, Any]):
    """Holds the registers that have been written, and looks up any other with `fallback`."""

    def __init__(self, fallback: Callable[[int], Any]) -> None:
        self._fallback = fallback

    def __missing__(self, register: int) -> Any:
        return self._fallback(register)


class Tracer(Server):
    """Follows the commands of one call, from wherever it leaves the segments that are cached.

    The call appends each segment that it passes to `path`.
    """

    def __init__(
        self,
        traces: Traces,
        device: Device,
        arguments: Sequence[Any],
        donors: Sequence[int],
        path: list[Segment],
    ) -> None:
        self.plan, self._traces, self._device = traces.plan, traces, device
        self._arguments, self._donors, self._path = arguments, donors, path
        self._on_host: set[Memory] = set()

    @cached_property
    def _known(self) -> dict[int, Any]:
        """Starts as the registers on entry to the call. `_catch_up` keeps them current."""
        traces, first = self._traces, dict[Memory, Placeholder]()
        registers = dict(enumerate(traces.initial))
        registers.update((at, Address(x, 0)) for at, x in traces.placeholders.items())
        for place, x in zip(self.plan.inputs, self._arguments, strict=True):
            if isinstance(x, Address):
                placeholder = first.setdefault(x.memory, traces.placeholders[place.address])
                registers[place.address] = Address(placeholder, x.offset)
                if isinstance(x.memory, HostMemory):
                    self._on_host.add(placeholder)
            else:
                require_room(x.nbytes, traces.most_bytes)
                registers.update((at, x.shape[dimension]) for dimension, at in place.sizes)
        return registers

    def _catch_up(self) -> dict[int, Any]:
        """Returns the registers as they are at the end of the path."""
        for segment in self._path:
            self._known.update(segment.changes)
        del self._path[:-1]
        return self._known

    def serve_step(self, step: Ask, memories: Sequence[Memory]) -> None:
        """Serves the request at the end of the path, on the memories of this call."""

        def operand(register: int) -> Any:
            if register not in step.operands:
                step.operands[register] = self._catch_up()[register]
            return bound(step.operands[register], memories)

        self.registers = _Overlay(operand)
        try:
            self.serve(step.number)
        finally:
            del self.registers  # A reference cycle would keep the call's memory from being freed.

    def trace_segment(self, key: Hashable) -> Segment:
        """Returns the next segment. `key` is the value that the host read, or the kind of call."""
        traces, last = self._traces, self._path[-1]
        segment = self._segment = Segment()
        self.registers = _Overlay(self._catch_up().__getitem__)
        if isinstance(last.step, Read):
            self.registers[last.step.register] = key
        work = self._gather(segment, last.end)
        segment.furthest = max(segment.furthest, segment.end, last.furthest)
        segment.changes = dict(self.registers.items())
        segment.batch = traces.batches.get(work)
        cost = _SEGMENT_COST + len(segment.changes) // _REGISTERS_PER_LAUNCH
        if work and not segment.batch:
            segment.batch, cost = Batch(work), cost + len(work)
        segment.cost = last.cost + cost
        if segment.cost <= MOST_COST // 2:
            last.following[key] = segment
            traces.cost += cost
            if segment.batch:
                traces.batches[work] = segment.batch
        return segment

    def _gather(self, segment: Segment, at: int) -> Work:
        decoded, registers = self._traces.decoded, self.registers
        work: list[Launch | Copy] = []
        loops = {at: 0}  # This maps the start of each loop under way to the launches before it.
        while segment.step is None:
            at = advance(decoded, registers, at)
            command, following = decoded[at]
            match command:
                case commands.Dispatch():
                    segment.step = self._dispatch(work, command)
                case commands.JumpUnless(target=start):
                    segment.furthest, following = max(segment.furthest, at), start
                    loops = {outer: n for outer, n in loops.items() if outer <= start}
                    if len(work) - loops.setdefault(start, len(work)) >= self._traces.loop_launches:
                        at = start  # A batch ends between two steps, so the next ones can share it.
                        break
                case commands.Compute(_, result, address, width):  # Only a load is left to us.
                    segment.step = Read(registers[address], registers[width], result)
                case commands.AskUnless(request=number):
                    request = self.plan.requests[number]
                    if work and type(request) is requests.Arena and registers[request.capacity]:
                        break  # The work so far needs the arena as it is, before it grows.
                    if isinstance(request, requests.Result | requests.Arena | requests.Fail):
                        self.serve(number)
                    else:
                        hook = request if isinstance(request, requests.Hook) else None
                        segment.step = Ask(number, {}, hook)
                case commands.Return():
                    segment.step = Finish(list(map(self._output, range(len(self.plan.outputs)))))
            at = following
        segment.end = at
        return tuple(work)

    def _dispatch(self, work: list[Launch | Copy], dispatch: commands.Dispatch) -> Copy | None:
        """Adds to the work, or else returns a copy that the host must make."""
        registers = self.registers
        arguments = [registers[register] for register in dispatch.arguments]
        if (kernel := registers[dispatch.kernel]) is not None:
            scratch, tasks = registers[commands.SCRATCH], registers[dispatch.tasks]
            rounds, *rest = arguments
            work += (Launch(kernel, tasks, (scratch, n, *rest)) for n in range(rounds))
            return None
        size, source, target = arguments
        if size > 0 and source != target:
            if source.memory in self._on_host or target.memory in self._on_host:
                return Copy(source, target, size)
            work.append(Copy(source, target, size))
        return None

    def _output(self, position: int) -> tuple[int, tuple[int, ...], np.dtype[Any]]:
        plan = self.plan
        number = self.registers[plan.allocation_of(plan.outputs[position]).address].memory.number
        shape = plan.output_shape(position, self.registers)
        return number, shape, plan.signature.outputs[position].dtype

    def allocate_result(self, request: requests.Result, position: int, size: int) -> Address:
        require_room(size, self._traces.most_bytes)
        placeholder = self._traces.placeholders[request.address]
        self._segment.results.append((placeholder.number, position, max(size, 1)))
        return Address(placeholder, 0)

    def writable_donor(self, position: int) -> Any:
        return self._arguments[position] if position in self._donors else None

    def donate(self, request: Any, position: int, donor: Any) -> Any:
        return self.registers[self.plan.inputs[request.donor].address]

    def allocate_arena(self, request: requests.Arena, size: int) -> Address:
        require_room(size, self._traces.most_bytes)
        placeholder = self._traces.placeholders[request.address]
        self._segment.arenas[placeholder.number] = size
        return Address(placeholder, 0)

    def call(
        self, request: requests.Call, ins: Sequence[Array], outs: Sequence[TensorSpec]
    ) -> list[Array]:
        self._device.lock.release()  # The call may wait for another rank on this device.
        try:
            return super().call(request, ins, outs)
        finally:
            self._device.lock.acquire()
