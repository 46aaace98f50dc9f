"""One kernel under construction: its arguments, its scratch memory and its division into tasks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from refc.codegen.builder import KernelBuilder, KernelModule
from refc.codegen.choices import Choices
from refc.codegen.machine import Cpu
from refc.dialects import flow, kernel, linalg
from refc.dialects.core.op import Value, ops_of, yielded
from refc.dialects.core.types import ELEMENTS, INDEX, ElementType, element_of
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Loop,
    as_scalar,
    captured,
    ceil_div,
    maximum,
    minimum,
    product,
    select,
)
from refc.dialects.scalar.indices import unravel

TYPICAL_SIZE = 256  # stands for a dynamic size in estimates
SHARED_CYCLES = 20_000  # less work than this is done before other threads would have its data
_TASK_CYCLES = 5000
_TASKS_PER_THREAD = 16
CACHE_LINE = 64


def estimate(size: Index) -> int:
    return TYPICAL_SIZE if size.known is None else size.known


def size_of(loop: Index) -> Index:
    return loop.size if isinstance(loop, Loop) else ONE


def points_in(loops: Iterable[Index]) -> int:
    """An estimate, if a size is dynamic."""
    return math.prod(estimate(size_of(loop)) for loop in loops)


class Kernel:
    """The arguments of an executable's kernel. `counters` follow the task and the scratch."""

    def __init__(
        self, executable: flow.Executable, module: KernelModule, counters: Sequence[str] = ()
    ) -> None:
        self.b = b = KernelBuilder(module, executable.location)
        self.task = captured(b.argument(INDEX, "task"))
        self._scratch = b.argument(kernel.PointerType(ELEMENTS["ui8"]), "scratch")
        self._scratch_bytes = ZERO
        self.counters = [captured(b.argument(INDEX, name)) for name in counters]
        self._scalars = [x for x in executable.body.args if isinstance(x.type, ElementType)]
        for scalar in self._scalars:
            b.values[captured(scalar)] = b.argument(scalar.type, "size")

        ops = ops_of(executable.body)
        updated = [out for op in ops if isinstance(op, linalg.Scatter) for out in op.outs]
        tensors = executable.body.args[
            len(self._scalars) : len(executable.body.args) - len(updated)
        ]
        self.pointers: dict[Value, Value] = {}
        for name, values in (("source", tensors), ("result", yielded(executable.body))):
            for value in values:
                self.pointers[value] = b.argument(kernel.PointerType(element_of(value)), name)
        for op in ops:
            if isinstance(op, flow.TieShape) and op.source in self.pointers:
                self.pointers[op.result] = self.pointers[op.source]
        self.row_dims: dict[Value, int] = {}  # of tensors in scratch: leading dimensions not stored

    def scratch(self, element: ElementType, count: Index | int, name: str) -> Value:
        """Memory that is the running thread's own on a CPU, and the whole dispatch's on a GPU."""
        pointer = self.b.offset(self._scratch, self._scratch_bytes, element, name)
        self._scratch_bytes += ceil_div(as_scalar(count) * element.bytes, CACHE_LINE) * CACHE_LINE
        return pointer

    def finish_with(self, name: str, tasks: Index, *more: Index, **fields: object) -> None:
        """Adds the entry, and its plan, which gives `tasks`, the bytes of scratch and `more`."""
        plan = KernelBuilder(self.b.module, self.b.location)
        for scalar in self._scalars:
            plan.values[captured(scalar)] = plan.argument(scalar.type, "size")
        needs = [tasks, self._scratch_bytes, *more]
        plan.finish(kernel.Func, f"{name}_plan", needs, sym_visibility="private")
        self.b.finish(kernel.Entry, name, (), plan=f"{name}_plan", **fields)


class Dispatch(Kernel):
    """A kernel for a CPU."""

    def __init__(
        self, executable: flow.Executable, module: KernelModule, machine: Cpu, choices: Choices
    ) -> None:
        super().__init__(executable, module)
        self.machine, self.choices, self._tasks = machine, choices, ONE

    def prefetches(self, touched_bytes: int) -> bool:
        """Whether to. Bytes that fit in the cores' own caches are likely to be there."""
        return self.choices.uses("prefetch", touched_bytes > self.machine.cache_bytes)

    @contextmanager
    def distribute(self, counts: Sequence[Index], cycles: Index | int) -> Iterator[list[Index]]:
        """Loops over a grid of independent units, of which each task takes a run.

        `cycles` is a guess at the cost of one unit.
        """
        units, threads = product(counts), self.machine.threads
        tasks = minimum(units * cycles // _TASK_CYCLES, threads * _TASKS_PER_THREAD)
        tasks = select(units * cycles < SHARED_CYCLES, 1, tasks)
        if tasks.known is not None and tasks.known > threads:
            tasks -= tasks % threads
        if tasks.known is not None:
            options = (1, threads, 4 * threads, _TASKS_PER_THREAD * threads)
            tasks = as_scalar(self.choices.pick("tasks", tasks.known, options, range(1, 1 << 16)))
        self._tasks = tasks = maximum(minimum(tasks, units), 1)
        task = ZERO if tasks is ONE else self.task
        if units.known and tasks.known and units.known % tasks.known == 0:
            first, last = task * (units // tasks), (task + 1) * (units // tasks)
        else:
            first, last = task * units // tasks, (task + 1) * units // tasks
        with self.b.loop("unit", first, last) as unit:
            varying = iter(unravel(unit, [count for count in counts if count is not ONE]))
            yield [ZERO if count is ONE else self.b.named(next(varying), "i") for count in counts]

    def finish(self, name: str) -> None:
        self.finish_with(name, self._tasks)
