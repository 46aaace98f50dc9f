"""The ordered loops of a reduction."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from refc.codegen.builder import Variable
from refc.codegen.schedules.body import Body
from refc.codegen.schedules.sizes import size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.scalar.expression import (
    Apply,
    Index,
    Scalar,
    apply,
    fma,
    minimum,
    select,
)
from refc.lowering.analysis.identities import identity

# A long sum of floats is split into runs of this many steps, so that its error stays small.
RUN = 512


def accumulate(point: Point, body: Body, vector_loop: Index, lanes: int) -> Point:
    """Runs the reduction, and gives a point at which the accumulators are its results."""
    initial, held = point.evaluate(body.initial), accumulators([step.type for step in body.steps])
    if not (parts := combiners(body.steps)):
        return point.at(held, _in_order(point, body, held, initial))
    fold = _Fold(parts, vector_loop, lanes)
    totals = fold.fresh(point)
    fold.run(point, body.ordered, totals)
    results = []
    for (primitive, _), first, total in zip(parts, initial, totals, strict=True):
        value = total.get()
        if vector_loop in body.ordered:
            value = point.b.across_lanes(primitive, value)
        results.append(apply(primitive, first, value))
    return point.at(held, results)


def _in_order(point: Point, body: Body, held: list[Scalar], initial: list[Scalar]) -> list[Scalar]:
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
class _Fold:
    """Combines terms in whatever order suits the machine."""

    parts: list[tuple[str, Scalar]]
    vector_loop: Index
    lanes: int

    def fresh(self, point: Point) -> list[Variable]:
        return [
            point.b.variable(identity(op, term.type), "total", self.lanes)
            for op, term in self.parts
        ]

    def run(self, point: Point, loops: Sequence[Index], totals: list[Variable]) -> None:
        if not loops:
            self._step(point, totals)
            return
        loop, *inner = loops
        size, lanes = size_of(loop), self._lanes(loop)
        counts = [self._steps(other) for other in inner]
        inner_steps = math.prod(counts) if all(counts) else 0  # and not infinity times 0
        run = lanes * max(1, int(RUN // inner_steps) if inner_steps else 1)
        is_rounded = any(op == "add" and term.type.is_float for op, term in self.parts)
        if not is_rounded or self._steps(loop) * inner_steps <= 2 * RUN:
            for here in point.along(loop, 0, size, lanes, "k"):
                self.run(here, inner, totals)
            return
        with point.b.loop("run", 0, size, run) as start:
            partial = self.fresh(point)
            stop = start + (run if (size % run).known == 0 else minimum(run, size - start))
            for here in point.along(loop, start, stop, lanes, "k"):
                self.run(here, inner, partial)
            for (primitive, _), total, part in zip(self.parts, totals, partial, strict=True):
                total.set(apply(primitive, total.get(), part.get()))

    def _lanes(self, loop: Index) -> int:
        return self.lanes if loop is self.vector_loop else 1

    def _steps(self, loop: Index) -> float:
        size = size_of(loop).known
        return math.inf if size is None else -(-size // self._lanes(loop))

    def _step(self, point: Point, totals: list[Variable]) -> None:
        point.prefetch()
        terms = point.evaluate([term for _, term in self.parts])
        for (primitive, _), total, term in zip(self.parts, totals, terms, strict=True):
            so_far = total.get()
            total.set(select(point.mask, combined(primitive, so_far, term), so_far))


def combined(primitive: str, so_far: Scalar, term: Scalar) -> Scalar:
    """A sum of products is rounded once a step."""
    is_product = isinstance(term, Apply) and term.primitive == "mul" and term.type.bits > 16
    if primitive == "add" and is_product:
        return fma(term.args[0], term.args[1], so_far)
    return apply(primitive, so_far, term)
