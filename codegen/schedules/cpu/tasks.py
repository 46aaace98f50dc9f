"""This module divides a CPU kernel into tasks, which the runtime's threads take one at a time.

The number of threads is an argument of each kernel, so the same code suits 2 cores and 64. It may
decide who computes a result, but never how, so that results are the same on any machine.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from refc.abi.processors import MOST_THREADS
from refc.codegen.builder import KernelModule
from refc.codegen.choices import Choices
from refc.codegen.machine import Cpu
from refc.codegen.schedules.body import Element
from refc.codegen.schedules.dispatch import CACHE_LINE, Dispatch
from refc.codegen.schedules.sizes import estimated_size
from refc.dialects import flow
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    ZERO,
    Index,
    Scalar,
    ceil_div,
    clamp,
    constant,
    maximum,
    minimum,
    product,
    select,
    substitute,
    terms_of,
)
from refc.dialects.scalar.indices import unravel
from refc.lowering.stream.pack_weights import Panels

# A cache line holds this many f32. It is also a whole number of vectors on every processor.
LINE_ELEMENTS = CACHE_LINE // 4
# One thread finishes less work than this before the others would have its data in their caches.
MIN_PARALLEL_CYCLES = 20_000
MANY_THREADS = 64  # Where units of work have a fixed size, there are enough for so many threads.
MIN_TASK_CYCLES = 5000  # A task this long hides the cost of taking it.
_MAX_TASKS_PER_THREAD = 16  # This many balance the load among threads of unequal speed.
_FIBONACCI_HASH = 0x9E3779B1  # This is 2^32 over the golden ratio, whose multiples spread evenly.


class NextTurn(NamedTuple):
    """After its share of a grid, a task goes on with the weights a `distance` from `pointer`."""

    pointer: Value
    distance: Index
    repeats_share: Scalar  # If not, the next task takes over, with the units that follow.


class CpuDispatch(Dispatch):
    """A dispatch for a CPU.

    `constants` maps the pointer of each weight that `encode-weights` has marked to its position
    among the arguments. A schedule may read those in panels, which `packed` then records.
    """

    def __init__(
        self,
        executable: flow.Executable,
        module: KernelModule,
        machine: Cpu,
        constants: Collection[int],
        choices: Choices,
    ) -> None:
        super().__init__(executable, module, choices, ["threads"])
        self.machine, self.tasks = machine, ONE
        self.threads = clamp(self.counters[0], 1, MOST_THREADS)
        self._has_tasks = False
        self.share = ZERO, ONE  # This task's units of the latest grid start and stop here.
        self.next_turn: NextTurn | None = None
        self.constants = {self.pointers[executable.body.args[n]]: n for n in constants}
        self.packed: dict[int, Panels] = {}

    def read_in_panels(self, weight: Element, loops: Sequence[Index], width: int) -> None:
        """Has one of `constants` stored in the order of `loops`, with the last cut into panels."""
        terms, offset = terms_of(weight.address)
        sizes, strides = tuple(map(estimated_size, loops)), tuple(terms[x] for x in loops)
        self.packed[self.constants[weight.pointer]] = Panels(sizes, strides, offset, width)

    def has_seen(self, factor: Scalar) -> Scalar:
        """Returns whether this task has run the schedule's code before, with the same `factor`."""
        return FALSE

    def prefetches(self, touched_bytes: int) -> bool:
        """Returns whether to prefetch. Data that fits in a core's cache is likely to be there."""
        return self.choices.uses("prefetch", touched_bytes > self.machine.cache_bytes)

    @contextmanager
    def distribute(
        self, counts: Sequence[Index], cycles: Index | int, spare_cycles: int = MIN_TASK_CYCLES
    ) -> Iterator[list[Index]]:
        """Opens a loop over this task's share of a grid of independent units of work.

        The grid has the shape `counts`, and a unit takes about `cycles`. It yields their indices.
        The kernel's first grid sets the number of tasks, and those share any later grid too.
        A thread gets more than one task only if each then takes `spare_cycles` or longer.
        """
        units = product(counts)
        if not self._has_tasks:
            tasks = maximum(minimum(self._choose_tasks(units * cycles, spare_cycles), units), 1)
            # A call wakes no thread if each of its kernels is known to be one task.
            [most] = substitute([tasks], {self.threads: constant(MANY_THREADS)})
            self.tasks = ONE if most is ONE else tasks
        tasks, self._has_tasks = self.tasks, True
        task = ZERO if tasks is ONE else self.task
        if units.known and tasks.known and units.known % tasks.known == 0:
            first, last = task * (units // tasks), (task + 1) * (units // tasks)
        else:
            first, last = task * units // tasks, (task + 1) * units // tasks
        self.share = first, last
        with self.b.loop("unit", first, last) as unit:
            varying = iter(unravel(unit, [count for count in counts if count is not ONE]))
            yield [ZERO if count is ONE else self.b.named(next(varying), "i") for count in counts]

    def pick_for_threads(
        self,
        name: str,
        formula: Callable[[Index], Index],
        options: Iterable[int],
        legal: Collection[int] = (),
    ) -> Index:
        """Returns a formula of the number of threads, unless a hint or the tuner sets it."""
        if (default := formula(constant(self.machine.tuned_threads)).known) is not None:
            value = self.choices.pick(name, default, options, legal)
            if self.choices.is_granted(name):
                return constant(value)
        return formula(self.threads)

    def finish(self, name: str) -> None:
        [threads] = self.counters
        self.finish_with(name, self.tasks, threads, threads_in=threads)

    def _choose_tasks(self, cycles: Index, spare_cycles: int) -> Index:
        most = select(cycles < MIN_PARALLEL_CYCLES, 1, cycles // MIN_TASK_CYCLES)

        def tasks(threads: Index) -> Index:
            most_spare = minimum(cycles // spare_cycles, threads * _MAX_TASKS_PER_THREAD)
            count = minimum(most, maximum(most_spare, threads))
            return select(count > threads, count - count % threads, count)

        options = (1, *(n * self.machine.tuned_threads for n in (1, 4, _MAX_TASKS_PER_THREAD)))
        return self.pick_for_threads("tasks", tasks, options, range(1, 1 << 16))


def column_block(columns: int, rows: int, widest: int, threads: Index) -> Index:
    """Returns the width of a block of columns, in whole cache lines.

    Long runs are quicker to load, so blocks are as wide as they can be if each thread gets one.
    """
    blocks = ONE if rows >= MANY_THREADS else ceil_div(threads, max(rows, 1))
    blocks *= maximum(ceil_div(columns, widest * blocks), 1)
    return maximum(ceil_div(columns, blocks * LINE_ELEMENTS), 1) * LINE_ELEMENTS


def hashed(number: Index, count: Index) -> Index:
    """Spreads numbers evenly below `count`, whatever pattern they follow."""
    return (((number * _FIBONACCI_HASH) & 0xFFFFFFFF) * count) >> 32
