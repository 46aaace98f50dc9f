"""This module emits a body's loops as they are written, with at most one of them vectorised.

A reduction by an associative op may be reordered: each lane keeps its own total, and a long sum of
floats is taken in blocks, so that its rounding error stays small. In an argmax, each lane
keeps its own best. Any other reduction runs in its own order.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from refc.codegen.builder import Variable
from refc.codegen.schedules.body import Body
from refc.codegen.schedules.reducers import Reducer, Totals, combined, reducer_of
from refc.codegen.schedules.sizes import divide_up, estimated_points, size_of, tile_size
from refc.codegen.schedules.vectors import Point
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.scalar.expression import ZERO, Index, Scalar, apply, select
from refc.lowering.analysis.identities import identity

SUM_BLOCK = 512  # A sum of floats with over twice this many steps is taken in blocks of this many.


def emit_loops(
    point: Point,
    body: Body,
    vector_loop: Index = ZERO,
    lanes: int = 1,
    bounds: tuple[Index, Index] | None = None,
    inner: Sequence[Index] = (),
) -> None:
    """Emits those of the body's loops that `point` has not bound, and the stores inside them.

    If `vector_loop` is a parallel loop, `bounds` may limit it to a start and a stop, and each
    vector also spans the whole of the `inner` loops.
    """
    start, stop = bounds or (ZERO, size_of(vector_loop))
    around_stores = body.parallel if body.steps else body.parallel + body.ordered
    with ExitStack() as nesting:
        for loop in [x for x in around_stores if x not in (vector_loop, *inner, *point.bound)]:
            point = point.at([loop], [nesting.enter_context(point.b.loop("k", 0, size_of(loop)))])
        is_parallel = vector_loop in body.parallel
        if inner and not is_parallel:
            point = point.vector_at(ZERO, ZERO, 1, None, inner)
        vectors = point.along(vector_loop, start, stop, lanes, inner=inner)
        for here in vectors if is_parallel else [point]:
            if body.steps:
                here = accumulate(here, body, vector_loop, lanes, inner)
            else:
                here.prefetch()
            here.store(body.stores)


def accumulate(
    point: Point, body: Body, vector_loop: Index, lanes: int, inner: Sequence[Index] = ()
) -> Point:
    """Emits the reduction, and returns a point at which the accumulators are its results."""
    reductions = combiners(body.steps)
    if not reductions and vector_loop in body.ordered:
        search = reducer_of(body, body.stored)
        assert search is not None
        return _searched(point, search, vector_loop, lanes)
    initial, held = point.evaluate(body.initial), accumulators([step.type for step in body.steps])
    if not reductions:
        return point.at(held, _in_order(point, body, held, initial))
    reordered = _Reordered(reductions, vector_loop, lanes, inner)
    totals = reordered.new_totals(point)
    reordered.emit(point, body.ordered, totals)
    results = []
    for (primitive, _), first, total in zip(reductions, initial, totals, strict=True):
        value = total.get()
        if vector_loop in body.ordered:
            value = point.b.across_lanes(primitive, value, estimated_points(inner))
        results.append(apply(primitive, first, value))
    return point.at(held, results)


def _in_order(point: Point, body: Body, held: list[Scalar], initial: list[Scalar]) -> list[Scalar]:
    """Emits a reduction that must keep its order, and returns its results."""
    b = point.b
    totals = [b.variable(first, "held", point.lanes) for first in initial]
    with ExitStack() as nesting:
        counters = [nesting.enter_context(b.loop("k", 0, size_of(loop))) for loop in body.ordered]
        here = point.at(body.ordered, counters).at(held, [total.get() for total in totals])
        here.prefetch()
        for total, value in zip(totals, here.evaluate(body.steps), strict=True):
            total.set(value)
    return [total.get() for total in totals]


@dataclass(frozen=True)
class _Reordered:
    """Emits `reductions`, each a combining primitive and a term, in the order that is quickest."""

    reductions: list[tuple[str, Scalar]]
    vector_loop: Index
    lanes: int
    spanned: Sequence[Index]  # A vector has lanes for all points of these parallel loops.

    def new_totals(self, point: Point) -> list[Variable]:
        return [
            point.b.variable(
                identity(op, term.type), "total", self.lanes * estimated_points(self.spanned)
            )
            for op, term in self.reductions
        ]

    def emit(self, point: Point, loops: Sequence[Index], totals: list[Variable]) -> None:
        """Combines the terms over `loops` into `totals`, by way of partial totals if need be."""
        if not loops:
            self._step(point, totals)
            return
        loop, *inner = loops
        size, lanes = size_of(loop), self._lanes(loop)
        spanned = self.spanned if loop is self.vector_loop else ()
        counts = [self._steps(other) for other in inner]
        inner_steps = math.prod(counts) if all(counts) else 0  # Infinity times 0 would be NaN.
        # A block is as many iterations of this loop as make up about SUM_BLOCK steps.
        block = lanes * max(1, int(SUM_BLOCK // inner_steps) if inner_steps else 1)
        is_float_sum = any(op == "add" and term.type.is_float for op, term in self.reductions)
        if not is_float_sum or self._steps(loop) * inner_steps <= 2 * SUM_BLOCK:
            for here in point.along(loop, 0, size, lanes, "k", spanned):
                self.emit(here, inner, totals)
            return
        with point.b.loop("run", 0, size, block) as start:
            partial = self.new_totals(point)
            stop = start + tile_size(size, start, block)
            for here in point.along(loop, start, stop, lanes, "k", spanned):
                self.emit(here, inner, partial)
            for (primitive, _), total, part in zip(self.reductions, totals, partial, strict=True):
                total.set(apply(primitive, total.get(), part.get()))

    def _lanes(self, loop: Index) -> int:
        return self.lanes if loop is self.vector_loop else 1

    def _steps(self, loop: Index) -> float:
        """Returns how many steps a loop takes. A dynamic one may take any number."""
        size = size_of(loop).known
        return math.inf if size is None else divide_up(size, self._lanes(loop))

    def _step(self, point: Point, totals: list[Variable]) -> None:
        point.prefetch()
        terms = point.evaluate([term for _, term in self.reductions])
        for (primitive, _), total, term in zip(self.reductions, totals, terms, strict=True):
            so_far = total.get()
            total.set(select(point.mask, combined(primitive, so_far, term), so_far))


def _searched(point: Point, reducer: Reducer, loop: Index, lanes: int) -> Point:
    """Emits an argmax in which each lane keeps its own best, and then merges the lanes."""
    b = point.b
    held = [b.variable(x, "best", lanes) for x in reducer.identity]
    for here in point.along(loop, 0, size_of(loop), lanes, "k"):
        here.prefetch()
        before = [x.get() for x in held]
        after = reducer.step(before, here.evaluate(reducer.terms))
        for variable, old, new in zip(held, before, after, strict=True):
            variable.set(select(here.mask, new, old))
    totals: Totals = [x.get() for x in held]
    while lanes := lanes // 2:
        halves = ([b.shuffle(x, x, range(n, n + lanes)) for x in totals] for n in (0, lanes))
        totals = reducer.merge(*halves)
    return reducer.finish(point, totals)
