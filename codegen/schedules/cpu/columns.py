"""This schedule runs a reduction down the columns of a large matrix, such as vector times matrix.

Each element is used once, so memory is the limit, and memory is quickest when it is read in order.
Totals in registers would walk down the matrix a vector at a time. This schedule interchanges the
loops instead, as BLIS's axpyf does: it reads several whole rows at once, each a stream for the
hardware prefetcher, and keeps the totals in the L1 cache. With two streams:

    for j:                            for each block of columns:            # distributed
      for k:                            for k in range(K / 2):
        y[j] += x[k] * a[k, j]  ->        t[:] += x[k] * a[k, block] + x[k+K/2] * a[k+K/2, block]
                                        y[block] = t[:]

Where `fuse-decoding` has split the depth into the periods of a decoding formula, one period is
unrolled, and the rows of words in it are the streams.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from refc.codegen.schedules.body import Element, elements_in, joint_stride, stride
from refc.codegen.schedules.cpu.tasks import LINE_ELEMENTS, CpuDispatch, column_block
from refc.codegen.schedules.cpu.vectorization import lanes_for
from refc.codegen.schedules.loop_nest import SUM_BLOCK
from refc.codegen.schedules.reducers import combined
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import (
    divide_up,
    estimated_points,
    estimated_size,
    is_multiple,
    points_in,
    size_of,
    tile_size,
)
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.flow import DispatchKind
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Apply,
    Index,
    Scalar,
    apply,
    ceil_div,
    constant,
    loops_in,
    maximum,
    minimum,
    nodes,
    substitute,
)
from refc.dialects.scalar.indices import loops_at, unravel
from refc.lowering.analysis.identities import identity
from refc.lowering.flow.decoding import FEW_ROWS

_MAX_ROWS = 2  # With more rows of results, register tiles reuse the matrix better.
_MIN_DEPTH = 32  # A shorter reduction does not repay clearing and reloading the totals.
_MIN_MATRIX_BYTES = 1 << 15  # A smaller matrix stays in the L1 cache, in whatever order it is read.
_MAX_TOTALS = 4096  # A block's totals take about half of the L1 cache.
_STREAMS = (1, 2, 4, 8)
_MAX_PERIOD = 32
_CHAINS = 4  # A long run of steps is added up in so many chains, to hide the latency of each.
_MAX_UNROLLED_NODES = 160  # A long formula gets fewer streams, to bound the size of the code.
_PREFETCH_BYTES = 1024  # Each stream is prefetched this far ahead.
_ELEMENTS_PER_CYCLE = 4  # A core reads the matrix at about this rate.


class ColumnReduction(NamedTuple):
    matrix: Element
    column: Index  # The matrix is contiguous along this loop.
    rows: tuple[Index, ...]  # The matrix does not depend on these loops, which are unrolled.
    period: tuple[Index, ...]  # This is the last ordered loop if it is unrolled too, or else empty.


def match(dispatch: CpuDispatch) -> ColumnReduction | None:
    body = dispatch.body
    if not body.steps or not combiners(body.steps) or estimated_points(body.ordered) < _MIN_DEPTH:
        return None
    reads, last = elements_in(*body.steps), body.ordered[-1]
    divisions = (x for x in nodes(body.steps) if isinstance(x, Apply) and x.primitive == "rem")
    is_period = len(body.ordered) > 1 and (size_of(last) <= _MAX_PERIOD) is TRUE
    period = (last,) if is_period and any(x.args[0] is last for x in divisions) else ()
    outer = body.ordered[: -1 if period else None]
    for matrix in reads:
        column = next((x for x in body.parallel if stride(matrix.address, x) == 1), None)
        rows = tuple(x for x in body.parallel if not loops_in(x) <= loops_in(matrix))
        if (
            column is not None
            and all(stride(x.address, column) in (0, 1) for x in reads)
            and (joint_stride(matrix.address, outer) or size_of(column).known is None)
            and loops_in(*outer) <= loops_in(matrix)
            and 0 < (points_in(rows).known or 0) <= (FEW_ROWS if period else _MAX_ROWS)
            and estimated_size(column) >= 2 * lanes_for(body, dispatch.machine)
            and (
                period
                or estimated_points([column, *outer]) * matrix.type.bytes >= _MIN_MATRIX_BYTES
            )
        ):
            return ColumnReduction(matrix, column, rows, period)
    return None


def emit(dispatch: CpuDispatch, plan: ColumnReduction) -> None:
    batch = [x for x in dispatch.body.parallel if x is not plan.column and x not in plan.rows]
    size, columns = size_of(plan.column), estimated_size(plan.column)
    widest = _MAX_TOTALS // estimated_points(plan.rows)
    default = partial(column_block, columns, estimated_points(batch), widest)
    legal = range(LINE_ELEMENTS, 1 << 14, LINE_ELEMENTS)
    width = dispatch.pick_for_threads("block-columns", default, (64, 256, 1024), legal)

    block = _Block(dispatch, plan, width)
    counts = [*map(size_of, batch), ceil_div(size, width)]
    with dispatch.distribute(counts, block.depth * block.period * width // _ELEMENTS_PER_CYCLE) as (
        *index,
        n,
    ):
        start = dispatch.b.named(n * width, "first_column")
        block.emit(Point(dispatch.b).at(batch, index), Span(start, tile_size(size, start, width)))


class _Block:
    """Emits the reduction of one block of up to `width` columns.

    Each of the body's `reductions`, a combining primitive and a term, has an array of totals.
    """

    def __init__(self, dispatch: CpuDispatch, plan: ColumnReduction, width: Index) -> None:
        self.b, self.plan, self.width = dispatch.b, plan, width
        self.body = body = dispatch.body
        self.lanes, self.reductions = lanes_for(body, dispatch.machine), combiners(body.steps) or []
        self.combine = combined if dispatch.machine.has_fma else apply
        self.rows = list(itertools.product(*(range(estimated_size(x)) for x in plan.rows)))
        self.ordered = body.ordered[: len(body.ordered) - len(plan.period)]
        self.count, self.depth = len(self.rows) * width, points_in(self.ordered)
        self.period = estimated_points(plan.period)
        room = max(_MAX_UNROLLED_NODES // len(nodes(body.steps)) // divide_up(self.period, 2), 1)
        most = max(n for n in _STREAMS if n <= room)
        self.streams = dispatch.choices.pick("streams", most, _STREAMS)
        # A long sum is taken in blocks, each in its own partial totals, to keep its error small.
        self.is_long = self.depth.known is None or self.depth.known > 2 * SUM_BLOCK * self.streams

        def allocate(name: str) -> list[Value]:
            return [dispatch.scratch(term.type, self.count, name) for _, term in self.reductions]

        self.totals = allocate("totals")
        self.partial = allocate("run") if self.is_long else self.totals
        self.prefetches = dispatch.choices.uses("prefetch")

    def emit(self, point: Point, columns: Span) -> None:
        b, length = self.b, self.depth // self.streams
        self._clear(self.totals)
        with b.loop("run", 0, length, SUM_BLOCK if self.is_long else maximum(length, 1)) as start:
            if self.is_long:
                self._clear(self.partial)
            stop = minimum(start + SUM_BLOCK, length) if self.is_long else length
            with b.loop("k", start, stop) as k:
                steps = [k + length * stream for stream in range(self.streams)]
                self._accumulate(point, columns, self.partial, steps)
            if self.is_long:
                with b.loop("j", 0, self.count, self.lanes) as at:
                    self._merge(self.totals, at, [b.load(x, at, self.lanes) for x in self.partial])
        if not is_multiple(self.depth, self.streams):
            with b.loop("k", length * self.streams, self.depth) as k:
                self._accumulate(point, columns, self.totals, [k])
        self._store_results(point, columns)

    def _clear(self, totals: Sequence[Value]) -> None:
        with self.b.loop("j", 0, self.count, self.lanes) as at:
            for (primitive, term), total in zip(self.reductions, totals, strict=True):
                self.b.store(total, at, identity(primitive, term.type), self.lanes)

    def _merge(self, totals: Sequence[Value], at: Index, values: Sequence[Scalar]) -> None:
        for (primitive, _), total, value in zip(self.reductions, totals, values, strict=True):
            so_far = self.b.load(total, at, self.lanes)
            self.b.store(total, at, apply(primitive, so_far, value), self.lanes)

    def _accumulate(
        self, point: Point, columns: Span, totals: Sequence[Value], steps: Sequence[Index]
    ) -> None:
        """Combines the matrix's rows at these `steps` into `totals`."""
        sizes, count = list(map(size_of, self.ordered)), len(self.reductions)
        starts = [[self.b.named(i, "at") for i in unravel(step, sizes)] for step in steps]
        within = [[constant(n)] for n in range(self.period)] if self.plan.period else [[]]
        indices = [[*start, *rest] for start in starts for rest in within]
        roots = [value for row in self.rows for value in self._combined_terms(row, indices)]
        point = point.prefetching(self._ahead(indices) if self.prefetches else ())
        for here in point.along(self.plan.column, columns.start, columns.stop, self.lanes):
            here.prefetch()
            values, at = here.evaluate(roots), here.first - columns.start
            for n in range(len(self.rows)):
                self._merge(totals, n * self.width + at, values[n * count : (n + 1) * count])

    def _ahead(self, indices: list[list[Index]]) -> list[Element]:
        """Returns the places to prefetch, for each row of a matrix that these indices read."""
        matrix, column, ordered = self.plan.matrix, self.plan.column, self.body.ordered
        reads = elements_in(*self.body.steps) if self.plan.period else [matrix]
        distance = _PREFETCH_BYTES // (self.width * matrix.type.bytes) + 1
        later = [
            x.advanced(self.ordered[-1], distance)
            for x in reads
            if stride(x.address, column) == 1 and not elements_in(x.address)
        ]
        places = (substitute(later, loops_at(ordered, index)) for index in indices)
        return elements_in(*(x for own in places for x in own))

    def _combined_terms(self, row: Sequence[int], indices: list[list[Index]]) -> Iterator[Scalar]:
        """Yields each reduction of one row of results, over these indices of the ordered loops."""
        loops = *self.plan.rows, *self.body.ordered
        places = [dict(zip(loops, [*map(constant, row), *at], strict=True)) for at in indices]
        for primitive, term in self.reductions:
            terms = [substitute([term], place)[0] for place in places]
            chains = _CHAINS if len(terms) > max(_STREAMS) else 1
            totals = (
                reduce(partial(self.combine, primitive), terms[n::chains]) for n in range(chains)
            )
            yield reduce(partial(apply, primitive), totals)

    def _store_results(self, point: Point, columns: Span) -> None:
        held = accumulators([step.type for step in self.body.steps])
        primitives = [primitive for primitive, _ in self.reductions]
        for row, outer in point.each("row", self.plan.rows, Span(ZERO, points_in(self.plan.rows))):
            for here in outer.along(self.plan.column, columns.start, columns.stop, self.lanes):
                at = row * self.width + (here.first - columns.start)
                totals = [self.b.load(x, at, self.lanes) for x in self.totals]
                results = list(map(apply, primitives, here.evaluate(self.body.initial), totals))
                here.at(held, results).store(self.body.stores)


SCHEDULE = Schedule(
    DispatchKind.NEST, match, emit, switch="streamed-columns", inner_switches=("prefetch",)
)
