"""This module emits the loops of a scan, for the schedules that share them out.

Along a row, a vector is scanned in its register, in log2(lanes) shifts, and then joined to the
total so far. Down columns, each lane has a total of its own. As in a reduction, a long sum of
floats is taken in blocks, so that its rounding error stays small.
"""

from collections.abc import Iterator, Sequence

from refc.codegen.builder import Variable, lane_numbers
from refc.codegen.schedules.dispatch import Dispatch
from refc.codegen.schedules.loop_nest import SUM_BLOCK
from refc.codegen.schedules.sizes import size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import (
    ONE,
    Index,
    Scalar,
    captured,
    ceil_div,
    constant,
    minimum,
    select,
)
from refc.lowering.analysis.identities import identity
from refc.lowering.analysis.scans import as_scan


class ScanLoops:
    """A scan dispatch. In its `body`, the loop `axis` is left out, and `initial` are the terms."""

    def __init__(self, dispatch: Dispatch) -> None:
        scan = as_scan(dispatch.ops)
        assert scan is not None
        self.b, self.op, self.axis = dispatch.b, scan.op, scan.nest.loops[scan.op.dimension]
        self.body = dispatch.flatten(scan.nest, scan.outputs, [self.axis])
        self.types, self.primitives = [x.type for x in scan.nest.values], scan.op.primitives
        self.runs = ceil_div(size_of(self.axis), scan.op.period) if scan.op.period else ONE
        # Without identities, these are only placeholders, which the first step discards.
        self._starts = [constant(0, type) for type in self.types]
        if self.primitives:
            self._starts = list(map(identity, self.primitives, self.types))

    def run(self, point: Point, number: Index) -> tuple[Point, Span]:
        """Returns the span of one run of the axis, and a point that knows which run it is in."""
        length, period = size_of(self.axis), self.op.period
        if not period:
            return point, Span(constant(0), length)
        span = Span(number * period, self.b.named(minimum(period, length - number * period), "run"))
        return (point.at([self.axis // period], [number]) if period > 1 else point), span

    def along_row(self, point: Point, span: Span, lanes: int) -> None:
        """Scans one run, with vectors along the axis."""
        b, lane = self.b, lane_numbers(lanes)

        def new_totals() -> list[Variable]:
            return [b.variable(start, "total", lanes) for start in self._starts]

        def last_lanes(vectors: Sequence[Scalar]) -> list[Scalar]:
            return [self._shuffled(x, [lanes - 1] * lanes) for x in vectors]

        def scan_steps(steps: Span, totals: list[Variable], bases: list[Scalar] | None) -> None:
            for here in point.along(self.axis, steps.start, steps.stop, lanes):
                here = here.at([self.axis], [self._position(span, here.first + lane)])
                held = [total.get() for total in totals]
                own = self._within_vector(point, here.evaluate(self.body.initial), lanes)
                results = self._joined(point, held, own, here.first > 0)
                # The next vector waits for this total, so a cheap one is not taken from `results`.
                if self.primitives:
                    _assign(totals, self._combined(point, held, last_lanes(own)))
                else:
                    _assign(totals, last_lanes(results))
                if bases:
                    results = self._combined(point, bases, results)
                here.at(accumulators(self.types), results).store(self.body.stores)

        if not self._is_blocked(lanes):
            scan_steps(Span(constant(0), span.size), new_totals(), None)
            return
        bases = new_totals()
        for block in self._blocks(span, lanes):
            totals, held = new_totals(), [base.get() for base in bases]
            scan_steps(block, totals, held)
            _assign(bases, self._combined(point, held, [total.get() for total in totals]))

    def down_columns(
        self,
        point: Point,
        span: Span,
        across: Index,
        columns: Span,
        lanes: int,
        rows: Sequence[Value],
    ) -> None:
        """Scans one run of some columns. `rows` is room for two rows of totals of each input."""
        b, count = self.b, len(self.types)
        totals, bases = rows[:count], rows[count:]

        def vectors(point: Point) -> Iterator[Point]:
            return point.along(across, columns.start, columns.stop, lanes)

        def load(here: Point, rows: Sequence[Value]) -> list[Scalar]:
            return [b.load(row, here.first - columns.start, lanes) for row in rows]

        def store(here: Point, rows: Sequence[Value], values: Sequence[Scalar]) -> None:
            for row, value in zip(rows, values, strict=True):
                b.store(row, here.first - columns.start, value, lanes)

        is_blocked = self._is_blocked(1)
        for here in vectors(point):
            store(here, rows, self._starts * 2)
        for block in self._blocks(span, 1) if is_blocked else [Span(constant(0), span.size)]:
            with b.loop("k", block.start, block.stop) as k:
                for here in vectors(point.at([self.axis], [self._position(span, k)])):
                    terms = here.evaluate(self.body.initial)
                    results = self._joined(point, load(here, totals), terms, k > 0)
                    store(here, totals, results)
                    if is_blocked:
                        results = self._combined(point, load(here, bases), results)
                    here.at(accumulators(self.types), results).store(self.body.stores)
            for here in vectors(point) if is_blocked else ():
                store(
                    here,
                    rows,
                    self._starts + self._combined(point, load(here, bases), load(here, totals)),
                )

    def _is_blocked(self, lanes: int) -> bool:
        pairs = zip(self.primitives or (), self.types, strict=False)
        length = self.op.period or size_of(self.axis).known
        is_long = length is None or length > 2 * SUM_BLOCK * lanes
        return is_long and any(name == "add" and type.is_float for name, type in pairs)

    def _blocks(self, span: Span, lanes: int) -> Iterator[Span]:
        with self.b.loop("block", 0, span.size, SUM_BLOCK * lanes) as start:
            yield Span(start, minimum(SUM_BLOCK * lanes, span.size - start))

    def _position(self, span: Span, step: Index) -> Index:
        """Returns where on the axis the scan is after so many steps."""
        return span.stop - 1 - step if self.op.is_reversed else span.start + step

    def _combined(self, point: Point, totals: list[Scalar], terms: list[Scalar]) -> list[Scalar]:
        return point.at(accumulators(self.types * 2), totals + terms).evaluate(self.body.steps)

    def _joined(
        self, point: Point, totals: list[Scalar], terms: list[Scalar], has_totals: Scalar
    ) -> list[Scalar]:
        both = self._combined(point, totals, terms)
        if self.primitives:
            return both
        return [select(has_totals, *pair) for pair in zip(both, terms, strict=True)]

    def _within_vector(self, point: Point, values: list[Scalar], lanes: int) -> list[Scalar]:
        """Scans the lanes of a vector. No lane depends on a later one, so a tail needs no mask."""
        for distance in (1 << n for n in range(lanes.bit_length() - 1)):
            shifted = [
                self._shuffled(x, [n - distance for n in range(lanes)], start)
                for x, start in zip(values, self._starts, strict=True)
            ]
            values = self._joined(point, shifted, values, lane_numbers(lanes, I32) >= distance)
        return values

    def _shuffled(self, x: Scalar, picks: Sequence[int], fill: Scalar | None = None) -> Scalar:
        """Returns these lanes of `x`, with `fill` in place of a negative one."""
        if (lanes := len(picks)) == 1:
            return x
        x, fill = (captured(self.b.vector(y, lanes)) for y in (x, x if fill is None else fill))
        return self.b.shuffle(x, fill, [lanes if n < 0 else n for n in picks])


def _assign(variables: Sequence[Variable], values: Sequence[Scalar]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.set(value)
