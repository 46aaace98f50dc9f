"""This module restates a reduction so that threads or lanes can keep partial totals and merge them.

That works for associative and commutative combiners, such as a sum, and for an argmax.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.sizes import size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import F32, I32, I64, INDEX, ElementType, integer_type
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.scalar.expression import (
    Apply,
    Scalar,
    apply,
    constant,
    fma,
    maximum,
    minimum,
    nodes,
    select,
)
from refc.lowering.analysis.argmax import ArgMax, as_argmax
from refc.lowering.analysis.identities import identity

Totals = Sequence[Scalar]  # Each has 32 or 64 bits, which shuffles and shared memory can carry.


class Reducer(ABC):
    terms: Sequence[Scalar]  # These are evaluated at each point.
    identity: Totals  # These are the totals of no points.
    takes_any_order = True  # If it does not, a thread must take its own steps from first to last.

    def __init__(self, body: Body) -> None:
        self.body, self.accumulators = body, accumulators([step.type for step in body.steps])

    @abstractmethod
    def step(self, totals: Totals, terms: Sequence[Scalar]) -> Totals:
        """Takes in the terms of a point that comes after all those in `totals`."""

    @abstractmethod
    def merge(self, first: Totals, second: Totals) -> Totals:
        """Merges two partial totals. The result must not depend on their order."""

    @abstractmethod
    def finish(self, point: Point, totals: Totals) -> Point:
        """Binds the nest's accumulators to their results, given the totals of all points."""


def reducer_of(body: Body, used: Sequence[Scalar]) -> Reducer | None:
    """Returns None if the steps must run in order. Only accumulators in `used` need be right."""
    if not (body.ordered and body.steps):
        return None
    if parts := combiners(body.steps):
        return _Combiner(body, parts)
    search = as_argmax(body.steps, body.ordered, set(nodes(used)))
    return search and _ArgMax(body, search)


def combined(primitive: str, so_far: Scalar, term: Scalar) -> Scalar:
    """Returns one step of a reduction, as a fused multiply-add if it adds a product."""
    is_product = isinstance(term, Apply) and term.primitive == "mul" and term.type.bits > 16
    if primitive == "add" and is_product:
        return fma(term.args[0], term.args[1], so_far)
    return apply(primitive, so_far, term)


def _total_type(type: ElementType) -> ElementType:
    if type.bits >= 32:
        return I64 if type is INDEX else type
    return F32 if type.is_float else I32


class _Combiner(Reducer):
    """A reduction by sums, products, extremes and the like."""

    def __init__(self, body: Body, parts: Sequence[tuple[str, Scalar]]) -> None:
        super().__init__(body)
        self.primitives = [primitive for primitive, _ in parts]
        self.terms = [term.to(_total_type(term.type)) for _, term in parts]
        self.identity = [identity(op, term.type).to(_total_type(term.type)) for op, term in parts]

    def step(self, totals: Totals, terms: Sequence[Scalar]) -> Totals:
        return list(map(combined, self.primitives, totals, terms))

    def merge(self, first: Totals, second: Totals) -> Totals:
        return list(map(apply, self.primitives, first, second))

    def finish(self, point: Point, totals: Totals) -> Point:
        initial = point.evaluate(self.body.initial)
        results = self.merge([x.to(_total_type(x.type)) for x in initial], totals)
        pairs = zip(results, initial, strict=True)
        return point.at(self.accumulators, [result.to(x.type) for result, x in pairs])


class _ArgMax(Reducer):
    """An argmax or an argmin, whose totals are the best key, and its first and last positions.

    The program's own steps then run on those two elements, so that its rule for ties holds.
    """

    takes_any_order = False

    def __init__(self, body: Body, search: ArgMax) -> None:
        super().__init__(body)
        self.search, [self.loop] = search, body.ordered
        key = _integer_key(search.value, search.is_argmin)
        self.terms = [key, self.loop.to(I32)]
        self.identity = [constant(key.type.limits[0], key.type), constant(0, I32), constant(0, I32)]

    def step(self, totals: Totals, terms: Sequence[Scalar]) -> Totals:
        (best, first, last), (key, at) = totals, terms
        return maximum(best, key), select(key > best, at, first), select(key >= best, at, last)

    def merge(self, first: Totals, second: Totals) -> Totals:
        def position(n: int, if_tied: Scalar) -> Scalar:
            of_better = select(first[0] > second[0], first[n], second[n])
            return select(first[0].eq(second[0]), if_tied, of_better)

        earliest, latest = minimum(first[1], second[1]), maximum(first[2], second[2])
        return maximum(first[0], second[0]), position(1, earliest), position(2, latest)

    def finish(self, point: Point, totals: Totals) -> Point:
        b, search, size = point.b, self.search, size_of(self.loop)
        best, first, last = totals
        # Where two elements do not decide the result, the thread runs all the steps in order.
        takes_all = size > min(search.position.type.limits[1], I32.limits[1])
        if not search.holds_with_nan:
            takes_all |= best.eq(best.type.limits[1])
        if not search.holds_with_zeros:
            takes_all |= best.eq(0)
        count = select(takes_all, size, minimum(size, 1 + first.ne(last).to(INDEX)))
        held = [b.variable(x, "held") for x in point.evaluate(self.body.initial)]
        with b.loop("n", 0, count) as n:
            k = select(takes_all, n, select(n.eq(0), first, last).to(INDEX))
            here = point.at([self.loop, *self.accumulators], [k, *(x.get() for x in held)])
            for variable, value in zip(held, here.evaluate(self.body.steps), strict=True):
                variable.set(value)
        return point.at(self.accumulators, [x.get() for x in held])


def _integer_key(x: Scalar, is_argmin: bool) -> Scalar:
    """Returns an integer that is greater for a better `x`. NaN is best, and both zeros are 0."""
    signed = I64 if x.type.bits == 64 else I32
    if not x.type.is_float:
        key = x.to(signed)
        if x.type.kind == "u" and x.type.bits == signed.bits:
            key ^= signed.limits[0]
        return ~key if is_argmin else key
    own = integer_type(x.type.bits)
    bits, infinity = (y.bitcast(own).to(signed) for y in (x, constant(float("inf"), x.type)))
    size = bits & own.limits[1]
    key = select(bits >= 0 if is_argmin else bits < 0, -size, size)
    return select(size > infinity, signed.limits[1], key)
