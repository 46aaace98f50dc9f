"""This schedule runs several layers of a network in turns, a row of the image at a time.

Each layer but the last writes into a ring of as many rows as the next one reads (a line buffer),
which stays in the cache. A row is computed when it is first needed, by the layer's usual schedule:

    for y:                           for y in this task's rows:
      a[y] = expand(x[y])              for r in the rows up to y + 1 that are still missing:
    for y:                       ->      ring[r % 3] = expand(x[r])
      b[y] = conv(a[y-1 : y+2])        b[y] = conv(ring)

Neighbouring tasks both compute the rows at their border, so there are few tasks.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise

from refc.codegen.choices import Choices
from refc.codegen.schedules.body import Element, elements_in
from refc.codegen.schedules.cpu import contraction, loops, segments, windows
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.dispatch import dimensions_of_rows
from refc.codegen.schedules.selection import Schedule, emit_first_match
from refc.codegen.schedules.sizes import size_of
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType, element_of
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Captured,
    Index,
    Scalar,
    clamp,
    maximum,
    nodes,
    product,
)
from refc.dialects.scalar.indices import loops_at, ravel, unravel
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.bands import Band, Layer, as_bands

_SCHEDULES = windows.SCHEDULE, contraction.SCHEDULE, segments.SCHEDULE, loops.SCHEDULE
_LONG_ROWS = 56  # A thread with several times so many rows takes them in several tasks.
_MOST_TASKS_PER_THREAD = 8
_TASK_CYCLES = 1 << 20  # Any task is long enough for a thread of its own.


def match(dispatch: CpuDispatch) -> list[Layer] | None:
    return as_bands(dispatch.stages)


def emit(dispatch: CpuDispatch, layers: list[Layer]) -> None:
    b, sizes = dispatch.b, list(map(size_of, layers[-1].outer))
    rows, threads = product(sizes), dispatch.threads
    per_thread = clamp(rows // (threads * _LONG_ROWS), 1, _MOST_TASKS_PER_THREAD)
    parts = clamp(rows, 1, threads * per_thread)
    pipeline = _Pipeline(dispatch, layers)
    with dispatch.distribute([parts], _TASK_CYCLES) as [part]:
        first = b.named(part * rows // parts, "first")
        with b.loop("row", first, (part + 1) * rows // parts) as position:
            *batch, row = (b.named(i, "i") for i in unravel(position, sizes))
            with b.when(position.eq(first) | row.eq(0)):
                for done in pipeline.done:
                    done.set(ZERO)
            pipeline.produce(len(layers) - 1, batch, row)


class _Pipeline:
    """Holds the rings between the layers, and how many rows of its image each layer has `done`."""

    def __init__(self, dispatch: CpuDispatch, layers: list[Layer]) -> None:
        self.dispatch, self.layers, b = dispatch, layers, dispatch.b
        self.done = [b.variable(ZERO, "done") for _ in layers[:-1]]
        self.has_run = [b.variable(FALSE, "has_run") for _ in layers]
        self.rings: dict[Value, tuple[int, Band]] = {}
        for before, layer in pairwise(layers):
            assert layer.band
            tensors = {output.tensor for output in before.outputs}
            for tensor in dict.fromkeys(x.tensor for x in layer.reads if x.tensor in tensors):
                dims = dimensions_of_rows(tensor, len(layer.outer))
                count = layer.band.height * product(sizes_of(tensor)[dims:])
                dispatch.pointers[tensor] = dispatch.scratch(element_of(tensor), count, "ring")
                self.rings[tensor] = dims, layer.band

    def produce(self, number: int, batch: Sequence[Index], row: Index) -> None:
        """Emits a row of a layer, after the rows that it needs of the layer before."""
        b, layer = self.dispatch.b, self.layers[number]
        if band := layer.band:
            done, start = self.done[number - 1], row * band.stride + band.first
            stop = clamp(start + band.height, 0, size_of(self.layers[number - 1].outer[-1]))
            with b.loop("row", maximum(done.get(), start), stop) as needed:
                self.produce(number - 1, batch, needed)
            done.set(stop)
        part = _Row(self.dispatch, self.rings, number, self.has_run[number].get())
        body = part.flatten(layer.nest, layer.outputs, layer.outer)
        part.body = body.substituted(loops_at(layer.outer, [*batch, row]))
        emit_first_match(part, _SCHEDULES)
        part.report_choices()
        self.has_run[number].set(TRUE)


class _Row(CpuDispatch):
    """One row of one layer. Its schedule sees a whole dispatch, which has a single thread."""

    def __init__(
        self,
        whole: CpuDispatch,
        rings: dict[Value, tuple[int, Band]],
        number: int,
        has_run: Scalar,
    ) -> None:
        vars(self).update(vars(whole))
        self.whole, self.rings, self.prefix = whole, rings, f"layer{number}-"
        self.kind, self.threads, self.has_run = DispatchKind.MAP, ONE, has_run
        wanted = whole.choices.wanted.items()
        own = {x.removeprefix(self.prefix): n for x, n in wanted if x.startswith(self.prefix)}
        self.choices = Choices(own, disabled={*whole.choices.disabled, "prefetch"})

    def has_seen(self, factor: Scalar) -> Scalar:
        rings = {self.pointers[tensor] for tensor in self.rings}
        moves = any(isinstance(node, Captured) for node in nodes([factor]))
        is_fixed = not moves and rings.isdisjoint(x.pointer for x in elements_in(factor))
        return self.has_run if is_fixed else FALSE

    def report_choices(self) -> None:
        made = self.choices.made.items()
        self.whole.choices.made.update((self.prefix + name, choice) for name, choice in made)

    def scratch(self, element: ElementType, count: Index | int, name: str) -> Value:
        return self.whole.scratch(element, count, name)

    def element(self, tensor: Value, index: Sequence[Index]) -> Element:
        place = super().element(tensor, index)
        if tensor not in self.rings:
            return place
        dims, band = self.rings[tensor]
        # A row of padding has a negative number, whose remainder would be negative too.
        slot = (index[dims - 1] + max(-band.first, 0)) % band.height
        address = ravel([slot, *index[dims:]], sizes_of(tensor)[dims - 1 :])
        return Element(place.type, (address, place.guard), place.pointer)

    @contextmanager
    def distribute(
        self, counts: Sequence[Index], cycles: Index | int, spare_cycles: int = 0
    ) -> Iterator[list[Index]]:
        with ExitStack() as nesting:
            yield [nesting.enter_context(self.b.loop("i", 0, count)) for count in counts]


SCHEDULE = Schedule(DispatchKind.BANDS, match, emit)
