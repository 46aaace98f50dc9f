"""The schedule for reductions down the columns of a large matrix, such as vector times matrix.

Memory is the limit, and it is quickest when it is read in order. So a task reads whole rows of the
matrix, from several places at once, and keeps its totals in the first cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product as combinations

from refc.codegen.machine import Cpu
from refc.codegen.schedules.accumulation import RUN, combined
from refc.codegen.schedules.body import Body, Element, elements_in, joint_stride, stride
from refc.codegen.schedules.cpu.loops import lanes_for
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import estimated_points, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.scalar.expression import (
    Index,
    Scalar,
    apply,
    ceil_div,
    constant,
    loops_in,
    maximum,
    minimum,
    nodes,
    product,
    substitute,
)
from refc.dialects.scalar.indices import unravel
from refc.lowering.analysis.identities import identity

_MOST_ROWS = 2  # with more, the totals are better kept in registers
_LEAST_BYTES = 1 << 15
_MOST_TOTALS = 4096
_STREAMS = (1, 2, 4, 8)
_MOST_NODES = 160  # of all streams, for one row
_PREFETCH_BYTES = 1024


@dataclass(frozen=True)
class Streaming:
    matrix: Element
    column: Index
    rows: tuple[Index, ...]  # the loops whose results share the matrix


def choose(body: Body, machine: Cpu) -> Streaming | None:
    if not body.steps or not combiners(body.steps) or estimated_points(body.ordered) < 32:
        return None
    for matrix in elements_in(*body.steps):
        column = next((x for x in body.parallel if stride(matrix.address, x) == 1), None)
        rows = tuple(x for x in body.parallel if not loops_in(x) <= loops_in(matrix))
        if (
            column is not None
            and all(stride(x.address, column) in (0, 1) for x in elements_in(*body.steps))
            and (joint_stride(matrix.address, body.ordered) or size_of(column).known is None)
            and loops_in(*body.ordered) <= loops_in(matrix)
            and 0 < (product(map(size_of, rows)).known or 0) <= _MOST_ROWS
            and estimated_points([column]) >= 2 * lanes_for(body, machine)
            and estimated_points([column, *body.ordered]) * matrix.type.bytes >= _LEAST_BYTES
        ):
            return Streaming(matrix, column, rows)
    return None


class _Streams:
    def __init__(self, dispatch: CpuDispatch, body: Body, streaming: Streaming, width: int) -> None:
        self.b, self.body, self.streaming, self.width = dispatch.b, body, streaming, width
        self.lanes, self.parts = lanes_for(body, dispatch.machine), combiners(body.steps) or []
        self.is_fused = dispatch.machine.has_fma
        self.rows = list(combinations(*(range(estimated_points([x])) for x in streaming.rows)))
        self.depth = product(map(size_of, body.ordered))
        room = _MOST_NODES // len(nodes(body.steps))
        most = max(n for n in _STREAMS if n <= max(room, 1))
        self.streams = dispatch.choices.pick("streams", most, _STREAMS)
        self.is_long = self.depth.known is None or self.depth.known > 2 * RUN * self.streams
        self.totals, *self.runs = (
            [dispatch.scratch(term.type, len(self.rows) * width, name) for _, term in self.parts]
            for name in ("totals", "run")[: 1 + self.is_long]
        )
        self.prefetches = dispatch.choices.uses("prefetch")

    def along(self, point: Point, columns: Span) -> Iterator[tuple[Index, Point]]:
        for here in point.along(self.streaming.column, columns.start, columns.stop, self.lanes):
            yield here.first - columns.start, here

    def clear(self, totals: Sequence[Value]) -> None:
        with self.b.loop("j", 0, len(self.rows) * self.width, self.lanes) as at:
            for (primitive, term), total in zip(self.parts, totals, strict=True):
                self.b.store(total, at, identity(primitive, term.type), self.lanes)

    def merge(self, totals: Sequence[Value], at: Index, values: Sequence[Scalar]) -> None:
        for (primitive, _), total, value in zip(self.parts, totals, values, strict=True):
            so_far = self.b.load(total, at, self.lanes)
            self.b.store(total, at, apply(primitive, so_far, value), self.lanes)

    def folded(self, row: Sequence[int], steps: Sequence[list[Index]]) -> Iterator[Scalar]:
        """Each part's terms at those points of the ordered loops, combined."""
        loops = *self.streaming.rows, *self.body.ordered
        places = [dict(zip(loops, [*map(constant, row), *at], strict=True)) for at in steps]
        for primitive, term in self.parts:
            total, *others = (substitute([term], place)[0] for place in places)
            for other in others:
                total = (combined if self.is_fused else apply)(primitive, total, other)
            yield total

    def add(self, point: Point, columns: Span, totals: Sequence[Value], *steps: Index) -> None:
        """Takes in the matrix's rows at these steps."""
        ordered, matrix = self.body.ordered, self.streaming.matrix
        sizes = list(map(size_of, ordered))
        places = [[self.b.named(i, "at") for i in unravel(step, sizes)] for step in steps]
        roots = [value for row in self.rows for value in self.folded(row, places)]
        distance = _PREFETCH_BYTES // (self.width * matrix.type.bytes) + 1
        later = (
            {**dict(zip(ordered, at, strict=True)), ordered[-1]: at[-1] + distance} for at in places
        )
        if self.prefetches and not elements_in(matrix.address):
            point = point.prefetching(
                matrix.moved_to(*substitute([matrix.address], x)) for x in later
            )
        for at, here in self.along(point, columns):
            here.prefetch()
            values, count = here.evaluate(roots), len(self.parts)
            for n in range(len(self.rows)):
                self.merge(totals, n * self.width + at, values[n * count : (n + 1) * count])

    def unit(self, point: Point, columns: Span) -> None:
        b, length = self.b, self.depth // self.streams
        self.clear(self.totals)
        [partial] = self.runs or [self.totals]
        with b.loop("run", 0, length, RUN if self.is_long else maximum(length, 1)) as start:
            if self.is_long:
                self.clear(partial)
            with b.loop("k", start, minimum(start + RUN, length) if self.is_long else length) as k:
                self.add(point, columns, partial, *(k + length * n for n in range(self.streams)))
            if self.is_long:
                with b.loop("j", 0, len(self.rows) * self.width, self.lanes) as at:
                    self.merge(self.totals, at, [b.load(x, at, self.lanes) for x in partial])
        if (self.depth % self.streams).known != 0:
            with b.loop("k", length * self.streams, self.depth) as k:
                self.add(point, columns, self.totals, k)
        self.finish(point, columns)

    def finish(self, point: Point, columns: Span) -> None:
        held = accumulators([step.type for step in self.body.steps])
        rows = Span(constant(0), constant(len(self.rows)))
        for row, outer in point.each("row", self.streaming.rows, rows):
            for at, here in self.along(outer, columns):
                totals = [self.b.load(x, row * self.width + at, self.lanes) for x in self.totals]
                primitives = (primitive for primitive, _ in self.parts)
                results = list(map(apply, primitives, here.evaluate(self.body.initial), totals))
                here.at(held, results).store(self.body.stores)


def emit(dispatch: CpuDispatch, body: Body, streaming: Streaming) -> None:
    batch = [x for x in body.parallel if x is not streaming.column and x not in streaming.rows]
    size, rows = size_of(streaming.column), estimated_points(streaming.rows)
    pieces = -(-dispatch.machine.threads // max(estimated_points(batch), 1))
    pieces *= -(-estimated_points([streaming.column]) * rows // (_MOST_TOTALS * pieces))
    width = -(-estimated_points([streaming.column]) // (16 * pieces)) * 16
    width = dispatch.choices.pick("block-columns", width, (64, 256, 1024), range(16, 1 << 14, 16))

    streams = _Streams(dispatch, body, streaming, width)
    counts, cycles = [*map(size_of, batch), ceil_div(size, width)], streams.depth * width // 4
    with dispatch.distribute(counts, cycles) as (*index, piece):
        start = dispatch.b.named(piece * width, "first_column")
        count = constant(width) if (size % width).known == 0 else minimum(width, size - start)
        streams.unit(Point(dispatch.b).at(batch, index), Span(start, count))
