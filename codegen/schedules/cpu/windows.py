"""This schedule slides a window over an image that has its channels last.

It serves depthwise and grouped convolutions and pools, which sum too little to be a GEMM. A vector
holds channels, and a register tile holds the totals of a few neighbours in a row. Their windows
overlap, so each vector that is loaded serves several of them:

    for y, x, c:                             for y, tile of x, vector of c:         # distributed
      for i, j:                                for i:
        t += a[y + i, x + j, c] * k[i, j, c]     for each p in the tile's windows:  # unrolled
      r[y, x, c] = epilogue(t)         ->          v = a[y + i, p, c]
                                                   t[p - j] += v * k[i, j, c], for each j
                                               for x in tile: r[y, x, c] = epilogue(t[x])

A row of padding is one branch, and only the loads at the two ends of a tile can have a mask.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from refc.codegen.builder import Variable
from refc.codegen.schedules.body import Body, elements_in, stride
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import lanes_for, vector_cycles
from refc.codegen.schedules.loop_nest import SUM_BLOCK
from refc.codegen.schedules.reducers import combined
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.shuffled import conjuncts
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
from refc.dialects.core.types import INDEX
from refc.dialects.flow import DispatchKind
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.scalar.expression import (
    FALSE,
    TRUE,
    ZERO,
    Constant,
    Index,
    Loop,
    Scalar,
    all_of,
    apply,
    ceil_div,
    constant,
    loops_in,
    minimum,
    nodes,
    rewrite,
    substitute,
)
from refc.dialects.scalar.indices import unravel
from refc.dialects.scalar.ranges import simplified_by_bounds
from refc.lowering.analysis.estimates import estimate
from refc.lowering.analysis.identities import identity

_TILE_COLUMNS = 8  # So many totals keep two multiply-add units busy, if their chains are short.
_LONG_CHAIN = 5  # With so many taps in a row, the chains are long, and a tile is twice as wide.
_MOST_UNROLLED_TAPS = 7  # A longer row of taps stays a loop, which bounds the size of the code.
_MOST_TERM_NODES = 40  # A longer formula is too large to repeat for each tap and position.
_MOST_STRIDE = 32  # A tap and a column are in one dimension if their steps differ by this at most.
# A unit of work has so many rows and vectors of channels, so the rows that it reads stay in L1.
_BAND_ROWS, _CHUNK_VECTORS = 8, 4
_TERM_CYCLES = 0.6  # A step of one vector takes about this long.


class Windows(NamedTuple):
    """A reduction by `primitive` of `term`, whose `tap` moves a read as the loop `column` does.

    A vector runs along the loop `channel`. If that counts narrow groups, it also spans `inner`,
    the channels of each group.
    """

    primitive: str
    term: Scalar
    column: Index
    tap: Index
    channel: Index
    inner: tuple[Index, ...]
    lanes: int


def match(dispatch: CpuDispatch) -> Windows | None:
    body = dispatch.body
    reductions = combiners(body.steps) or []
    if len(reductions) != 1 or points_in(body.parallel) is ZERO:
        return None
    [(primitive, term)], lanes = reductions, lanes_for(body, dispatch.machine)
    is_short = 0 < (points_in(body.ordered).known or 0) <= 2 * SUM_BLOCK
    if not is_short or len(nodes([term])) > _MOST_TERM_NODES:
        return None
    for channels in (body.parallel[-1:], body.parallel[-2:]):
        columns = body.parallel[: -len(channels)][-1:]
        if columns and _are_channels(channels, term) and (tap := _tap(body, term, *columns)):
            channel, inner = _vector(channels, lanes)
            return Windows(primitive, term, columns[0], tap[0], channel, inner, lanes)
    return None


def _are_channels(loops: Sequence[Index], term: Scalar) -> bool:
    """Returns whether the loops are a channel, or else a group and a channel of that group.

    Every read moves with the first. In a dense convolution the image does not.
    """
    first, last = loops[0], loops[-1]
    places = [x for x in elements_in(term) if loops_in(x) & loops_in(*loops)]
    images = [x for x in elements_in(term) if loops_in(x) - loops_in(*loops)]
    steps = {stride(x.address, last) for x in places}
    return (
        all(stride(x.address, first) for x in images)
        and steps == ({1} if first is last else {0, 1})
        and not any(loops_in(x.guard) & loops_in(*loops) for x in places)
    )


def _tap(body: Body, term: Scalar, column: Index) -> list[Index]:
    """Returns the ordered loop that walks the same dimension of the image as `column`, if any."""
    places = [x for x in elements_in(term) if loops_in(x) & loops_in(column)]
    # A tile may pass the end of a dynamic row, so each read must check its own bounds.
    if size_of(column).known is None and not all(column in nodes([x.guard]) for x in places):
        return []
    if not places or not (step := stride(places[0].address, column)):
        return []
    dilations = {loop: abs(stride(places[0].address, loop) or 0) for loop in body.ordered}
    near = [x for x, n in dilations.items() if step <= _MOST_STRIDE * n <= _MOST_STRIDE**2 * step]
    if len(elements_in(term)) == 1:
        # Without a filter, neighbours share loads only if their windows overlap.
        near = [loop for loop in near if step < dilations[loop] * estimated_size(loop)]
    return sorted(near, key=lambda loop: abs(math.log(dilations[loop] / step)))[:1]


def _vector(channels: Sequence[Index], lanes: int) -> tuple[Index, tuple[Index, ...]]:
    """Returns the loop that runs in vectors, and the loops that each vector spans."""
    width = size_of(channels[-1]).known or lanes
    if len(channels) > 1 and width < lanes and lanes % width == 0:
        return channels[0], (channels[1],)
    return channels[-1], ()


def emit(dispatch: CpuDispatch, windows: Windows) -> None:
    b, parallel, tile = dispatch.b, dispatch.body.parallel, _Tile(dispatch, windows)
    split = parallel.index(windows.column)
    *batch, row = parallel[:split] or [ZERO]
    groups = [loop for loop in parallel[split:] if loop not in tile.loops]
    height, vectors = size_of(row), points_in(groups) * tile.vectors
    band = _even_part(estimated_size(row), _BAND_ROWS)
    counts = [*map(size_of, batch), ceil_div(height, band), ceil_div(vectors, _CHUNK_VECTORS)]
    cycles = round(band * min(estimate(vectors), _CHUNK_VECTORS) * tile.cycles)
    with dispatch.distribute([*counts, tile.count], cycles) as (*index, rows, chunk, number):
        first_row, first = rows * band, chunk * _CHUNK_VECTORS
        span = Span(first_row, tile_size(height, first_row, band))
        for _, point in Point(b).at(batch, index).each("row", [row], span):
            with b.loop("vector", first, first + tile_size(vectors, first, _CHUNK_VECTORS)) as n:
                *group, vector = unravel(n, [*map(size_of, groups), tile.vectors])
                tile.emit(point.at(groups, group), number, vector)


def _even_part(size: int, most: int) -> int:
    return divide_up(size, divide_up(size, most))


class _Tile:
    """Emits the register tile: one vector of channels at `width` neighbours in a row."""

    def __init__(self, dispatch: CpuDispatch, windows: Windows) -> None:
        self.b, self.body, self.windows = dispatch.b, dispatch.body, windows
        self.loops = windows.column, windows.channel, *windows.inner
        length, taps = size_of(windows.column), estimated_size(windows.tap)
        self.unrolled = [windows.tap] if taps <= _MOST_UNROLLED_TAPS else []
        widest = min(dispatch.machine.vector_registers // 2, estimate(length))
        limit = widest if taps >= _LONG_CHAIN else min(widest, _TILE_COLUMNS)
        legal = range(1, widest + 1)
        even = _even_part(estimate(length), limit)
        self.width = dispatch.choices.pick("tile-columns", even, legal[3::4], legal)
        self.count = ceil_div(length, self.width)
        # The tile's number stays a loop, so that its bounds can decide the tests for padding.
        self.number = Loop(INDEX, (), min(loops_in(windows.column)), self.count)
        self.first, columns = _overlapping(self.number, self.width, length)
        self.columns = constant(self.width) if columns is None else columns
        self.step = windows.lanes // estimated_points(windows.inner)
        self.vectors = ceil_div(size_of(windows.channel), self.step)
        [initial] = self.body.initial
        is_uniform = isinstance(initial, Constant)
        self.start = initial if is_uniform else identity(windows.primitive, initial.type)
        self.totals = dispatch.scratch(windows.term.type, self.width * windows.lanes, "totals")
        epilogue = vector_cycles(self.body.stored, self.body.parallel[-1], windows.lanes)
        self.cycles = self.width * (estimated_points(self.body.ordered) * _TERM_CYCLES + epilogue)

    def emit(self, point: Point, number: Index, vector: Index) -> None:
        b, windows, lanes = self.b, self.windows, self.windows.lanes
        channel, count = _overlapping(vector, self.step, size_of(windows.channel))
        point, channel = point.at([self.number], [number]), b.named(channel, "channel")
        point = point.vector_at(windows.channel, channel, self.step, count, windows.inner)
        # A group's element reaches its lanes by a shuffled load, which the columns can share.
        point = replace(point, spanning=None)
        totals = [b.variable(self.start, "total", lanes) for _ in range(self.width)]
        self._add_rows(point, [x for x in self.body.ordered if x not in self.unrolled], totals)
        for n, total in enumerate(totals):
            b.store(self.totals, n * lanes, total.get(), lanes)
        self._finish(point)

    def _finish(self, point: Point) -> None:
        """Runs the epilogue in a loop over the tile's totals, so that its code is not repeated."""
        body, windows = self.body, self.windows
        first, columns = point.evaluate([self.first, self.columns])
        with self.b.loop("column", 0, columns) as n:
            here = point.at([windows.column], [first + n])
            total = self.b.load(self.totals, n * windows.lanes, windows.lanes)
            if body.initial != (self.start,):
                total = apply(windows.primitive, *here.evaluate(body.initial), total)
            here.at(accumulators([total.type]), [total]).store(body.stores)

    def _add_rows(self, point: Point, loops: Sequence[Index], totals: list[Variable]) -> None:
        """Adds each row of the windows. A row of padding loads nothing of the image."""
        b, term = self.b, self.windows.term
        guard = next((x.guard for x in elements_in(term) if x.guard is not TRUE), TRUE)
        varying = loops_in(*self.loops, *self.unrolled)
        row_tests = [test for test in conjuncts(guard) if not loops_in(test) & varying]
        with ExitStack() as nesting:
            counters = [nesting.enter_context(b.loop("k", 0, size_of(loop))) for loop in loops]
            point = point.at(loops, counters)
            [is_inside] = point.evaluate([all_of(row_tests)])
            if is_inside is not TRUE:
                with b.when(~is_inside):
                    self._add(point, totals, *substitute([term], {guard: FALSE}))
            with b.when(is_inside):
                self._add(point, totals, *substitute([term], dict.fromkeys(row_tests, TRUE)))

    def _add(self, point: Point, totals: list[Variable], term: Scalar) -> None:
        """Adds the unrolled taps. An element is loaded just before its first use, and only once."""
        primitive, column = self.windows.primitive, self.windows.column
        combine = partial(combined, primitive)
        taps = [
            dict.fromkeys(self.unrolled, constant(j))
            for j in range(estimated_points(self.unrolled))
        ]
        if column not in nodes([term]):
            shared = reduce(combine, point.evaluate([substitute([term], at)[0] for at in taps]))
            for total in totals:
                total.set(apply(primitive, total.get(), shared))
            return
        for n, total in enumerate(totals):
            places = ({**at, column: self.first + n} for at in taps)
            terms = [rewrite([term], simplified_by_bounds, at)[0] for at in places]
            new = [x for x in elements_in(*terms) if x not in point.bound]
            point = point.at(new, point.evaluate(new))
            total.set(reduce(combine, point.evaluate(terms), total.get()))


def _overlapping(number: Index, step: int, size: Index) -> tuple[Index, Index | None]:
    """Returns where a tile starts, and its length if it may be short.

    A last tile moves back to end with the loop, and so writes a few results a second time.
    """
    if is_multiple(size, step):
        return number * step, None
    if (size.known or 0) > step:
        return minimum(number * step, size - step), None
    return number * step, minimum(size - number * step, step)


SCHEDULE = Schedule(DispatchKind.NEST, match, emit, switch="sliding-windows")
