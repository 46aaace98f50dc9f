"""Remembers where a function's commands lead, so that a repeated call need not follow them.

The commands are followed with placeholders for the memory that differs between calls. What they do
then depends only on the arguments' sizes and on the values that the host reads. So a call is a path
through a tree of stretches, each of which is a batch of work and then a step of the host's:

    sizes (8, 128) -> [40 launches, read] -+- 1 -> [12 launches, read] -> ...
                                           +- 0 -> [2 launches, return]
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.abi import commands as abi
from refc.abi.signatures import TensorSpec
from refc.elements import DTYPES
from refc.errors import failed_assertion
from refc.runtime.donation import can_hold
from refc.runtime.gpu.arrays import HostMemory
from refc.runtime.gpu.device import Address, Copy, Launch, Memory, Placeholder
from refc.runtime.replay.command_loop import Commands, advance, require_room

MOST_REMEMBERED = 1 << 16  # launches of a function, and half as many of one call
_REGISTERS_A_LAUNCH = 8  # take about as much memory as one
_LAUNCHES_A_STRETCH = 4

Work = tuple[Launch | Copy, ...]


class Batch:
    """Work that is submitted together. All the stretches that come to the same work share one."""

    def __init__(self, work: Work) -> None:
        self.work = work
        operands = (
            x for item in work for x in (item if isinstance(item, Copy) else item.arguments)
        )
        memories = (x.memory for x in operands if type(x) is Address)
        self.numbers = sorted({x.number for x in memories if type(x) is Placeholder})
        self.recording: Callable[[Sequence[Memory]], None] | None = None  # a `PooledDevice`'s


class Load(NamedTuple):
    address: Address
    width: int
    register: int


class Transfer(NamedTuple):
    """A copy to or from the host's memory."""

    copy: Copy


class Call(NamedTuple):
    request: dict[str, Any]
    ins: list[tuple[Address, TensorSpec]]
    outs: list[tuple[Address, TensorSpec]]


class Watch(NamedTuple):
    request: dict[str, Any]


class Return(NamedTuple):
    """The number of each result's memory, its shape and its type. A donor's is its position."""

    results: list[tuple[int, tuple[int, ...], np.dtype[Any]]]


Stop = Load | Transfer | Call | Watch | Return | None  # None only ends a batch


class Stretch:
    """What happens between two steps of the host's, in the order of these fields."""

    def __init__(self) -> None:
        self.arenas: dict[int, int] = {}  # the bytes that each needs, by its number
        self.results: list[tuple[int, int, int]] = []  # the number, position and bytes of each
        self.batch: Batch | None = None
        self.stop: Stop = None
        self.following: dict[Hashable, Stretch] = {}  # by the value that the host has read
        self.changes: dict[int, Any] = {}  # to the registers
        self.end = 0  # the position of the next command
        self.furthest = 0  # of the positions so far, which a loop's jump does not take back
        self.cost = 0  # of remembering it, and all the stretches that lead to it


class Traces:
    """Of one function. A call's memories are its arguments, and then its results and arenas.

    A loop's steps are submitted whenever they come to `loop_launches` launches.
    """

    def __init__(self, commands: Commands, loop_launches: int) -> None:
        self.commands, self.loop_launches, plan = commands, loop_launches, commands.plan
        registers = [place["address"] for place in plan["inputs"]]
        registers += [request["address"] for request in plan["requests"] if "size" in request]
        registers = list(dict.fromkeys([*registers, abi.SCRATCH]))
        self.placeholders = {register: Placeholder(n) for n, register in enumerate(registers)}
        self.positions = {request: n for n, request in enumerate(commands.outputs)}
        self.forget()

    def forget(self) -> None:
        self.root = Stretch()  # which is empty, and is followed by a stretch for each kind of call
        self.batches: dict[Work, Batch] = {}
        self.cost = 0


class _Changes(dict[int, Any]):
    """The registers that a stretch has written, over those that it started with."""

    def __init__(self, before: dict[int, Any]) -> None:
        self._before = before

    def __missing__(self, register: int) -> Any:
        return self._before[register]


class Tracer:
    """Follows the commands for one call, from wherever it leaves the stretches that are known."""

    def __init__(self, traces: Traces, arguments: Sequence[Any], donors: Sequence[int]) -> None:
        self._traces, self._commands, self._plan = traces, traces.commands, traces.commands.plan
        self._donors = {position: arguments[position] for position in donors}
        self._placeholders = list(traces.placeholders.values())
        self._on_host: set[Memory] = set()
        self._registers = registers = dict(enumerate(self._commands.initial))
        registers.update((at, Address(x, 0)) for at, x in traces.placeholders.items())
        first: dict[Memory, Placeholder] = {}
        for place, x in zip(self._plan["inputs"], arguments, strict=True):
            placeholder = traces.placeholders[place["address"]]
            if isinstance(x, Address):
                placeholder = first.setdefault(x.memory, placeholder)
                registers[place["address"]] = Address(placeholder, x.offset)
                if isinstance(x.memory, HostMemory):
                    self._on_host.add(placeholder)
            else:
                require_room(x.nbytes, self._plan["most_bytes"])
                registers.update((at, x.shape[dimension]) for dimension, at in place["sizes"])

    def registers_after(self, passed: list[Stretch]) -> dict[int, Any]:
        """Takes the stretches that the call has gone through since this was last asked."""
        for stretch in passed:
            self._registers.update(stretch.changes)
        passed.clear()
        return self._registers

    def after(self, passed: list[Stretch], key: Hashable) -> Stretch:
        """The next stretch. `key` is the value that the host has read, or the kind of call."""
        traces, last, stretch = self._traces, passed[-1], Stretch()
        registers = stretch.changes = _Changes(self.registers_after(passed))
        if isinstance(last.stop, Load):
            registers[last.stop.register] = key
        work = self._gather(stretch, last.end)
        stretch.furthest = max(stretch.furthest, stretch.end, last.furthest)
        stretch.changes = dict(registers.items())
        stretch.batch = traces.batches.get(work)
        cost = _LAUNCHES_A_STRETCH + len(registers) // _REGISTERS_A_LAUNCH
        if work and not stretch.batch:
            stretch.batch, cost = Batch(work), cost + len(work)
        stretch.cost = last.cost + cost
        if stretch.cost <= MOST_REMEMBERED // 2:
            last.following[key] = stretch
            traces.cost += cost
            if stretch.batch:
                traces.batches[work] = stretch.batch
        return stretch

    def _gather(self, stretch: Stretch, at: int) -> Work:
        words, registers = self._commands.words, stretch.changes
        work: list[Launch | Copy] = []
        loops = {at: 0}  # by the start of each loop under way, the launches before its steps
        while stretch.stop is None:
            at = advance(words, registers, at)
            command, first, second = words[at : at + 3]
            if command == abi.DISPATCH:
                at, start = at + 4 + words[at + 3], at + 4
                arguments = [registers[register] for register in words[start:at]]
                if (kernel := registers[first]) is None:
                    stretch.stop = self._copy(work, *arguments)
                else:
                    scratch, tasks, (rounds, *rest) = (
                        registers[abi.SCRATCH], registers[second], arguments
                    )  # fmt: skip
                    work += (Launch(kernel, tasks, (scratch, n, *rest)) for n in range(rounds))
            elif command == abi.JUMP_UNLESS:
                stretch.furthest = max(stretch.furthest, at)
                at, loops = second, {start: n for start, n in loops.items() if start <= second}
                if len(work) - loops.setdefault(at, len(work)) >= self._traces.loop_launches:
                    break  # between two steps, so that the next ones come to the same batch
            elif command == abi.LOAD:
                stretch.stop = Load(registers[second], registers[words[at + 3]], first)
                at += 5
            elif command == abi.RETURN:
                stretch.stop = Return([self._result(n, registers) for n in self._commands.outputs])
            else:
                request = self._plan["requests"][second]
                if work and request["kind"] == "arena" and registers[request["capacity"]]:
                    break  # the work so far needs the arena as it is, before it grows
                stretch.stop = self._serve(stretch, second, request)
                at += 3
        stretch.end = at
        return tuple(work)

    def _copy(self, work: list[Launch | Copy], size: int, source: Address, target: Address) -> Stop:
        if size <= 0 or source == target:
            return None
        if source.memory in self._on_host or target.memory in self._on_host:
            return Transfer(Copy(source, target, size))
        work.append(Copy(source, target, size))
        return None

    def _serve(self, stretch: Stretch, number: int, request: dict[str, Any]) -> Stop:
        registers = stretch.changes
        if request["kind"] == "fail":
            values = [registers[register] for register in request["values"]]
            raise failed_assertion(request["message"], values, request["location"])
        if request["kind"] == "watch":
            return Watch(request)
        if request["kind"] == "call":
            ins, outs = ([_operand(x, registers) for x in request[n]] for n in ("ins", "outs"))
            return Call(request, ins, outs)
        needed, placeholder = (
            registers[request["size"]],
            self._traces.placeholders[request["address"]],
        )
        require_room(size := max(needed, 1), self._plan["most_bytes"])
        donor = self._donors.get(request.get("donor", -1))
        if request["kind"] != "result":
            stretch.arenas[placeholder.number] = registers[request["capacity"]] = size
        elif donor and can_hold(donor, self._commands.shape_of(number, registers), needed):
            registers[request["address"]] = Address(self._placeholders[request["donor"]], 0)
        else:
            stretch.results.append((placeholder.number, self._traces.positions[number], size))
        return None

    def _result(
        self, request: int, registers: dict[int, Any]
    ) -> tuple[int, tuple[int, ...], np.dtype[Any]]:
        placeholder = registers[self._plan["requests"][request]["address"]].memory
        dtype = DTYPES[self._commands.outputs[request][1]["element"]]
        return placeholder.number, self._commands.shape_of(request, registers), dtype


def _operand(tensor: dict[str, Any], registers: dict[int, Any]) -> tuple[Address, TensorSpec]:
    shape = tuple(registers[register] for register in tensor["sizes"])
    return registers[tensor["address"]], TensorSpec(shape, DTYPES[tensor["element"]])
