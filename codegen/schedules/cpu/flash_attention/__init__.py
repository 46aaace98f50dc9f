"""This schedule runs attention with an online softmax and a query in each lane: FlashAttention.

Both products are computed transposed. A softmax then runs down the keys with no reduction across
lanes, the keys are never transposed, and a block of scores never leaves the L1 cache:

    s = q @ k.T             for each head, and each block of its queries:       # distributed
    p = softmax(s)    ->      pack q.T into panels, a few vectors wide
    y = p @ v                 for each block of keys:
                                copy k and v
                                for each panel:
                                  s.T = k @ q.T         # up to the last key that is not masked
                                  raise the peaks, and rescale y.T and the totals to them
                                  p.T = exp(s.T - peaks);  totals += sum(p.T)
                                  y.T += v.T @ p.T      # up to the last weight that is not 0
                              y = transpose(y.T / totals)
"""

import math
from dataclasses import replace

from refc.codegen.schedules.body import Element, invariant_parts
from refc.codegen.schedules.cpu.attention import emit_by_queries
from refc.codegen.schedules.cpu.flash_attention.masks import added_mask
from refc.codegen.schedules.cpu.flash_attention.online_softmax import OnlineSoftmax
from refc.codegen.schedules.cpu.flash_attention.products import multiply
from refc.codegen.schedules.cpu.flash_attention.staging import Magnitude, Stager
from refc.codegen.schedules.cpu.flash_attention.tiling import choose_tiling
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import (
    divide_up,
    estimated_size,
    is_multiple,
    points_in,
    round_up,
    size_of,
    tile_size,
)
from refc.codegen.schedules.vectors import Point, Span, first_lanes
from refc.dialects.core.op import Value
from refc.dialects.core.types import BOOL, F32
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import (
    FALSE,
    TRUE,
    ZERO,
    Index,
    Scalar,
    ceil_div,
    constant,
    minimum,
    select,
)
from refc.lowering.analysis.attention import as_attention, factors_of, uses_sum
from refc.lowering.analysis.softmax import SCORE, Softmax, as_softmax

_LEAST_SHARE_OF_LANES = 0.7  # With more lanes idle, strips of queries are quicker.
_FEW_KEYS = 64  # For so few, a strip's reductions across lanes cost more than idle lanes do.


def match(dispatch: CpuDispatch) -> Softmax | None:
    return as_softmax(dispatch.ops)


def fills_lanes(dispatch: CpuDispatch, softmax: Softmax) -> bool:
    """Returns whether there are enough queries, or so few keys that idle lanes cost little."""
    queries, lanes = estimated_size(softmax.scores.rows[-1]), dispatch.machine.lanes(F32)
    share = queries / (divide_up(queries, lanes) * lanes)
    return share >= _LEAST_SHARE_OF_LANES or estimated_size(softmax.key) <= _FEW_KEYS


def emit(dispatch: CpuDispatch, softmax: Softmax) -> None:
    # A dynamic number of queries may be 1, as it is in each step of decoding.
    queries = size_of(softmax.scores.rows[-1])
    is_thin = FALSE if queries.known else queries <= dispatch.machine.lanes(F32) // 2
    with dispatch.b.when(~is_thin):
        _emit_by_panels(dispatch, softmax)
    if is_thin is not FALSE and (attention := as_attention(dispatch.ops)):
        with dispatch.b.when(is_thin):
            emit_by_queries(dispatch, attention)


def _emit_by_panels(dispatch: CpuDispatch, softmax: Softmax) -> None:
    b, unit = dispatch.b, _Unit(dispatch, softmax)
    queries, tiling = size_of(unit.query), unit.tiling
    in_head = ceil_div(queries, tiling.width)
    panels = points_in(softmax.scores.rows[:-1]) * in_head
    with dispatch.distribute([tiling.runs], tiling.run_cycles) as [run]:
        # A run of panels is taken in blocks, each of which lies within one head.
        cursor = b.variable(run * panels // tiling.runs, "cursor")
        stop = b.named((run + 1) * panels // tiling.runs, "stop")
        with b.while_loop(lambda: cursor.get() < stop):
            at = cursor.get()
            head, first = b.named(at // in_head, "head"), b.named(at % in_head, "first")
            count = minimum(
                minimum(stop - at, in_head - first), tiling.block_queries // tiling.width
            )
            cursor.set(at + count)
            size = minimum(count * tiling.width, queries - first * tiling.width)
            unit.emit(head, Span(first * tiling.width, b.named(size, "queries")))


class _Unit:
    """Emits one unit of work, which is a block of one head's queries.

    The second product has loops of its own, so `row` and `step` are its `query` and its `key`.
    """

    def __init__(self, dispatch: CpuDispatch, softmax: Softmax) -> None:
        self.b, self.softmax = dispatch.b, softmax
        first, last = softmax.scores, softmax.weighted_sum
        self.query, self.key, self.row = first.rows[-1], softmax.key, last.rows[-1]
        [self.feature], [self.step] = first.nest.ordered_loops, last.nest.ordered_loops
        [self.column] = [loop for loop in last.nest.parallel_loops if loop not in last.rows]
        self.q, self.k = dispatch.addressed(factors_of(first.nest.factors() or (), self.query))
        [self.v] = dispatch.addressed(factors_of(last.nest.factors() or (), self.row)[1:])
        [self.logit] = dispatch.addressed([softmax.logit.to(F32)])
        [self.sum] = last.nest.accumulators
        nest = replace(last.nest, values=(self.sum,))
        self.body = dispatch.flatten(nest, last.outputs, last.rows)

        self.features, self.columns = (Span(ZERO, size_of(x)) for x in (self.feature, self.column))
        self.tiling = tiling = choose_tiling(dispatch, softmax, self.feature, self.column)
        self.skips = dispatch.choices.uses("skip-masked", tiling.may_skip)
        self.added_mask = added_mask(self.logit) if self.skips else None
        self.stager = stager = Stager(dispatch)
        self.online = OnlineSoftmax(dispatch, tiling, size_of(self.key))
        keys, width = constant(tiling.block_keys), constant(tiling.width)
        self.keys = stager.block(self.k, (self.key, keys), (self.feature, self.features.size))
        self.values = stager.block(self.v, (self.step, keys), (self.column, self.columns.size))

        # A panel has a row for each feature, key or column, and spare rows for partial tiles.
        def panels(name: str, rows: Index, count: Index = width) -> Value:
            return dispatch.scratch(F32, (rows + tiling.spare_rows) * count, name)

        self.queries = panels("queries", self.features.size, constant(tiling.block_queries))
        self.sums = panels("sums", self.columns.size, constant(tiling.block_queries))
        self.scores = panels("scores", keys)
        # A mask or a bias lies along the keys in memory, so it too must be transposed.
        self.biases = {
            part: panels("biases", keys)
            for part in invariant_parts([self.logit], ())
            if part.type is BOOL or (part.type.is_float and part.type.bits <= 32)
            if stager.transposes([part], self.key, self.query)
        }
        self.transposes_results = stager.transposes(self.body.stored, self.column, self.row)
        if self.transposes_results:
            self.results = panels("results", self.columns.size)

    def _tile(self, name: str, offset: Index, step: int, whole: Span) -> Span:
        """Returns the tile at `offset` of a span that is tiled by `step`."""
        if whole.size.known is not None and whole.size.known <= step:
            return whole
        start = self.b.named(whole.start + offset, f"first_of_{name}")
        return Span(start, self.b.named(tile_size(whole.size, offset, step), name))

    def emit(self, head: Index, queries: Span) -> None:
        b, tiling, softmax = self.b, self.tiling, self.softmax
        first, last = (
            Point(b).at_position(phase.rows[:-1], head, "head")
            for phase in (softmax.scores, softmax.weighted_sum)
        )
        largest = Magnitude(b, tiling.width) if self.added_mask else None
        with b.loop("lane", 0, queries.size, tiling.width) as at:
            self._start(first, self._panel(queries, at), at, largest)
        largest_query = largest.get() if largest else None
        with b.loop("block", 0, size_of(self.key), tiling.block_keys) as start:
            keys = self._tile("keys", start, tiling.block_keys, Span(ZERO, size_of(self.key)))
            logit, are_finite = self.logit, FALSE
            largest_key = self.keys.copy(first, keys, self.features, bool(self.added_mask))
            if self.added_mask and largest_query is not None and largest_key is not None:
                bound = largest_query * largest_key * self.features.size.to(F32)
                logit = self.added_mask.as_select(b.named(bound, "largest_score"))
            # A weight of 0 times a value that is not finite gives NaN, so that cannot be skipped.
            if (most := self.values.copy(last, keys, self.columns, self.skips)) is not None:
                are_finite = b.named(most < math.inf, "are_finite")
            with b.loop("lane", 0, queries.size, tiling.width) as at:
                self._attend(first, self._panel(queries, at), at, keys, logit, are_finite)
        with b.loop("lane", 0, queries.size, tiling.width) as at:
            self._finish(last, self._panel(queries, at), at)

    def _panel(self, queries: Span, at: Index) -> Span:
        panel = self._tile("panel", at, self.tiling.width, queries)
        is_whole = is_multiple(size_of(self.query), self.tiling.width)
        return panel._replace(size=constant(self.tiling.width)) if is_whole else panel

    def _panel_in(self, panels: Value, rows: Span, at: Index) -> Value:
        """Returns the panel whose first query is number `at` of the unit."""
        return self.b.offset(panels, at * (rows.size + self.tiling.spare_rows))

    def _start(self, point: Point, panel: Span, at: Index, largest: Magnitude | None) -> None:
        """Packs a panel of queries, and clears its sums."""
        b, width = self.b, self.tiling.width
        packed = self._panel_in(self.queries, self.features, at)
        loops = (self.feature, self.features), (self.query, panel)
        self.stager.copy(point, self.q, *loops, packed, constant(width))
        if largest:
            with b.loop("feature", 0, self.features.size) as n:
                largest.add(b.load(packed, n * width, width), first_lanes(width, panel.size))
        sums = self._panel_in(self.sums, self.columns, at)
        with b.loop("column", 0, round_up(self.columns.size, self.tiling.column_rows)) as column:
            b.store(sums, column * width, constant(0, F32), width)
        self.online.start(at)

    def _attend(
        self, point: Point, panel: Span, at: Index, keys: Span, logit: Scalar, are_finite: Scalar
    ) -> None:
        """Adds a block of keys to a panel's sums."""
        b, tiling, width = self.b, self.tiling, self.tiling.width
        for part, copy in self.biases.items():
            loops = (self.key, keys), (self.query, panel)
            self.stager.copy(point, part.to(F32), *loops, copy, constant(width))
        count = None if panel.size.known == width else panel.size
        point = point.vector_at(self.query, panel.start, width, count)

        def at_key(n: Index, formula: Scalar) -> Scalar:
            known = {x: b.load(at, n * width, width).to(x.type) for x, at in self.biases.items()}
            known |= {self.key: keys.start + n, SCORE: b.load(self.scores, n * width, width)}
            return point.at(list(known), list(known.values())).evaluate([formula])[0]

        shown = keys.size
        if self.skips and (is_used := uses_sum(logit)) is not TRUE:
            shown = self.online.trimmed(shown, lambda n: point.mask & at_key(n, is_used))
        packed = self._panel_in(self.queries, self.features, at)
        sizes = shown, self.features.size, panel.size
        multiply(b, tiling, tiling.key_rows, self.keys.matrix, packed, self.scores, *sizes)

        def logits(n: Index) -> Scalar:
            return select(point.mask, at_key(n, logit), -math.inf)

        sums = self._panel_in(self.sums, self.columns, at)
        peaks = self.online.raise_peaks(at, self.scores, keys.size, logits, sums, self.columns.size)
        weighed = self.online.weigh(at, self.scores, keys.size, peaks, are_finite)
        values, sizes = self.values.matrix.transposed, (self.columns.size, weighed, panel.size)
        multiply(b, tiling, tiling.column_rows, values, self.scores, sums, *sizes, adds=True)

    def _finish(self, point: Point, panel: Span, at: Index) -> None:
        """Divides a panel's sums by their totals, and runs the second product's epilogue."""
        lanes, lane = self.tiling.lanes, self.row - panel.start
        inverses = self.online.inverses(at, self.softmax)
        sums = self._panel_in(self.sums, self.columns, at)
        result = _element(sums, self.column * self.tiling.width + lane) * _element(inverses, lane)
        loops = [(self.column, self.columns), (self.row, panel)]
        if self.transposes_results:
            loops.reverse()
            stride = round_up(self.columns.size, lanes)
            self.stager.copy(point, result, loops[0], loops[1], self.results, stride)
            result = _element(self.results, lane * stride + self.column)
        (outer, lines), (inner, span) = loops
        for _, line in point.each("line", [outer], lines):
            for here in line.along(inner, span.start, span.stop, lanes):
                here.at([self.sum], here.evaluate([result])).store(self.body.stores)


def _element(pointer: Value, address: Index) -> Scalar:
    return Element(F32, (address, TRUE), pointer)


SCHEDULE = Schedule(
    DispatchKind.ATTENTION,
    match,
    emit,
    switch="online-softmax",
    inner_switches=("skip-masked",),
    is_profitable=fills_lanes,
)
