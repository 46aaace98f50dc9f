"""One GPU kernel under construction: its workgroups, their shared memory, and its rounds."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from refc.codegen.builder import KernelModule
from refc.codegen.choices import Choices
from refc.codegen.machine import Gpu
from refc.codegen.schedules.dispatch import Dispatch
from refc.dialects import flow, kernel
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX, ElementType
from refc.dialects.kernel import workgroup
from refc.dialects.scalar.expression import (
    ONE,
    TRUE,
    Index,
    Scalar,
    captured,
    constant,
    maximum,
)

BUSY_THREADS = 1 << 15  # about as many as keep a large GPU busy
FULL_THREADS = 1 << 18  # and as many as it holds at once
USUAL_SHARED_BYTES = 48 << 10  # with more, too few workgroups would run at once


def power_of_two(least: float, smallest: int, largest: int) -> int:
    """The first that reaches `least`, within the limits."""
    return min(max(1 << max(math.ceil(least) - 1, 0).bit_length(), smallest), largest)


def powers_of_two(smallest: int, largest: int) -> list[int]:
    return [1 << n for n in range(largest.bit_length()) if 1 << n >= smallest]


class Workgroups(Dispatch):
    """A schedule sets `threads`, `tasks` and `rounds`. Each round runs every task once."""

    def __init__(
        self, executable: flow.Executable, module: KernelModule, gpu: Gpu, choices: Choices
    ) -> None:
        super().__init__(executable, module, choices, ["round"])
        self.gpu, [self.round] = gpu, self.counters
        self.threads, self.tasks, self.rounds = gpu.threads, ONE, ONE
        self.shared_bytes = 0
        self.resident = 0  # if set, so many workgroups must fit in a multiprocessor's registers
        thread = self.b.insert(workgroup.Thread.build(INDEX)).result
        thread.name_hint = "thread"
        self.thread = captured(thread)

    def choose_threads(self, legal: Collection[int] = (), default: int = 0) -> None:
        """Any power of two up to the record's `threads` is legal, unless told."""
        legal = legal or powers_of_two(1, self.gpu.threads)
        options = (n for n in powers_of_two(workgroup.WARP, max(legal)) if n in legal)
        default = min(default or self.gpu.threads, max(legal))
        self.threads = self.choices.pick("workgroup-size", default, options, legal)

    @property
    def most_threads(self) -> int:
        return max(self.gpu.threads, self.gpu.most_threads)

    def choose_team_size(self, default: int, teams: Index | None = None) -> int:
        """With a number of `teams`, it also chooses the threads: few teams get small workgroups."""
        if teams is not None:
            usual = self.gpu.threads
            few = (teams.known or FULL_THREADS) * default * usual / BUSY_THREADS
            most = self.most_threads if default > usual else usual
            self.choose_threads(powers_of_two(1, most), max(power_of_two(few, 64, usual), default))
        sizes, default = powers_of_two(1, self.threads), min(max(default, 1), self.threads)
        return self.choices.pick("team-size", default, sizes)

    def need_tasks(self, count: Index) -> None:
        self.tasks = maximum(self.tasks, count)

    def shared(self, element: ElementType, count: int, name: str, **fields: Any) -> Value:
        op = workgroup.Shared.build(kernel.PointerType(element), count=count, **fields)
        self.shared_bytes += op.bytes
        op.location, op.result.name_hint = self.b.location, name
        assert self.b.body.first_op
        self.b.body.insert_op_before(op, self.b.body.first_op)
        return op.result

    @contextmanager
    def each(self, name: str, count: Index, own: Index, stride: Index) -> Iterator[Index]:
        """Shares out so many turns among `stride` threads, of which this is number `own`.

        All go round the loop equally often. Otherwise PoCL may put a barrier in a loop inside it.
        """
        is_even = (count % stride).known == 0
        with self.b.loop(name, 0, count, stride) as first:
            turn = self.b.named(first + own, name)
            with self.b.when(TRUE if is_even else turn < count):
                yield turn

    def barrier(self) -> None:
        if self.threads > 1:
            self.b.insert(workgroup.Barrier.build())

    @property
    def subgroup(self) -> int:
        """How many threads can `exchange` values, once the workgroup's size is set."""
        is_whole = self.threads % max(self.gpu.subgroup, self.gpu.widest_subgroup) == 0
        return self.gpu.subgroup if is_whole else 1

    def exchange(self, value: Scalar, distance: int) -> Scalar:
        """The value, of 32 bits, in the thread whose number is this one's xor `distance`."""
        own, apart = self.b.emit(value), self.b.emit(constant(distance, I32))
        op = workgroup.Exchange.build(value.type, value=own, distance=apart)
        return captured(self.b.insert(op).result)

    def finish(self, name: str) -> None:
        bounds = {"resident": self.resident} if self.resident else {}
        self.finish_with(name, self.tasks, self.rounds, threads=self.threads, **bounds)
