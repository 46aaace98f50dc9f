"""This module divides a CPU kernel into tasks, which the runtime's threads take one at a time."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from refc.codegen.builder import KernelModule
from refc.codegen.choices import Choices
from refc.codegen.machine import Cpu
from refc.codegen.schedules.dispatch import CACHE_LINE, Dispatch
from refc.dialects import flow
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    as_scalar,
    maximum,
    minimum,
    product,
    select,
)
from refc.dialects.scalar.indices import unravel
from refc.lowering.stream.pack_weights import Panels

# A cache line holds this many f32. It is also a whole number of vectors on every processor.
LINE_ELEMENTS = CACHE_LINE // 4
# One thread finishes less work than this before the others would have its data in their caches.
MIN_PARALLEL_CYCLES = 20_000
_MIN_TASK_CYCLES = 5000  # A task this long hides the cost of taking it.
_MAX_TASKS_PER_THREAD = 16  # This many balance the load among threads of unequal speed.


class CpuDispatch(Dispatch):
    """A dispatch for a CPU.

    `constants` maps the pointer of each constant that no other dispatch reads to its position
    among the arguments. A schedule that wants one prepacked enters that position in `packed`.
    """

    def __init__(
        self,
        executable: flow.Executable,
        module: KernelModule,
        machine: Cpu,
        constants: Collection[int],
        choices: Choices,
    ) -> None:
        super().__init__(executable, module, choices)
        self.machine, self.tasks = machine, ONE
        self._has_tasks = False
        self.constants = {self.pointers[executable.body.args[n]]: n for n in constants}
        self.packed: dict[int, Panels] = {}

    def prefetches(self, touched_bytes: int) -> bool:
        """Returns whether to prefetch. Data that fits in a core's cache is likely to be there."""
        return self.choices.uses("prefetch", touched_bytes > self.machine.cache_bytes)

    @contextmanager
    def distribute(self, counts: Sequence[Index], cycles: Index | int) -> Iterator[list[Index]]:
        """Opens a loop over this task's share of a grid of independent units of work.

        The grid has the shape `counts`, and a unit takes about `cycles`. It yields their indices.
        The kernel's first grid sets the number of tasks, and those share any later grid too.
        """
        units = product(counts)
        if not self._has_tasks:
            self.tasks = maximum(minimum(self._choose_tasks(units * cycles), units), 1)
        tasks, self._has_tasks = self.tasks, True
        task = ZERO if tasks is ONE else self.task
        if units.known and tasks.known and units.known % tasks.known == 0:
            first, last = task * (units // tasks), (task + 1) * (units // tasks)
        else:
            first, last = task * units // tasks, (task + 1) * units // tasks
        with self.b.loop("unit", first, last) as unit:
            varying = iter(unravel(unit, [count for count in counts if count is not ONE]))
            yield [ZERO if count is ONE else self.b.named(next(varying), "i") for count in counts]

    def _choose_tasks(self, cycles: Index) -> Index:
        threads = self.machine.threads
        most = threads * _MAX_TASKS_PER_THREAD
        tasks = select(cycles < MIN_PARALLEL_CYCLES, 1, minimum(cycles // _MIN_TASK_CYCLES, most))
        if (count := tasks.known) is None:
            return tasks
        if count > threads:
            count -= count % threads
        options = (1, threads, 4 * threads, most)
        return as_scalar(self.choices.pick("tasks", count, options, range(1, 1 << 16)))
