"""This module evaluates a body's expressions at a point of its loops, for a vector of positions.

A loop is vectorised by binding it to `first + [0, 1, 2, ...]`. Each access then becomes what its
stride along that loop allows: a scalar load, a contiguous one, loads and a shuffle, or a gather.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from refc.codegen.builder import KernelBuilder, Lane, lane_numbers
from refc.codegen.schedules.body import Element, Store, elements_in, invariant_parts, stride
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.shuffled import ShuffledAccess, conjuncts, shuffled_access
from refc.codegen.schedules.sizes import estimated_points, size_of
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Apply,
    Index,
    Scalar,
    all_of,
    apply,
    as_scalar,
    clamp,
    constant,
    nodes,
    rewrite,
    select,
    substitute,
    terms_of,
)
from refc.dialects.scalar.indices import unravel
from refc.dialects.scalar.primitives import COMPARISONS
from refc.dialects.scalar.ranges import bounds

_WIDEST_PADDING = 8  # A read this near to its tensor is likely to be on a mapped page.


class Spanning(NamedTuple):
    """Says that each position of `loop` in a vector has a lane for each point of `inner`."""

    loop: Index
    first: Index
    tail: Index | None  # In a tail, this many positions are within the loop.
    inner: Sequence[Index]


class Span(NamedTuple):
    """A range of a loop's iterations."""

    start: Index
    size: Index

    @property
    def stop(self) -> Index:
        return self.start + self.size


def first_lanes(lanes: int, count: Index) -> Scalar:
    """Returns a mask of `lanes` lanes, of which the first `count` are true."""
    return lane_numbers(lanes, I32) < count.to(I32)


@dataclass(frozen=True)
class Point:
    """A point of the iteration space, where `bound` gives each enclosing loop its position.

    One loop may be at a vector of `lanes` positions, from `first` on, and then `mask` marks the
    lanes that are within that loop. The innermost loop prefetches the places `ahead`. The methods
    that open loops are generators, so that a schedule's `for` statement emits a kernel's loop.
    """

    b: KernelBuilder
    bound: Mapping[Scalar, Scalar] = field(default_factory=dict)
    lanes: int = 1
    first: Index = ZERO
    mask: Scalar = TRUE
    ahead: tuple[Element, ...] = ()
    spanning: Spanning | None = None

    def at(self, keys: Sequence[Scalar], values: Sequence[Scalar]) -> Point:
        """Returns this point with more loops, accumulators or reads bound to values."""
        new = {key: value for key, value in zip(keys, values, strict=True) if key is not ZERO}
        return replace(self, bound={**self.bound, **new})

    def at_position(self, loops: Sequence[Index], position: Index, name: str = "at") -> Point:
        """Returns this point with nested loops bound to a row-major position among their points."""
        index = unravel(position, list(map(size_of, loops)))
        return self.at(loops, [self.b.named(i, name) for i in index])

    def prefetching(self, places: Iterable[Element]) -> Point:
        return replace(self, ahead=tuple(places))

    def each(self, name: str, loops: Sequence[Index], span: Span) -> Iterator[tuple[Index, Point]]:
        """Opens a loop over a span of nested loops' points. Yields its counter and its point."""
        with self.b.loop(name, 0, span.size) as n:
            yield n, self.at_position(loops, span.start + n)

    def along(
        self,
        loop: Index,
        start: Index | int,
        stop: Index | int,
        lanes: int,
        name: str = "j",
        inner: Sequence[Index] = (),
    ) -> Iterator[Point]:
        """Opens a loop of whole vectors, and then a masked tail. Yields the point of each."""
        start, stop = as_scalar(start), as_scalar(stop)
        left = (stop - start) % lanes
        whole = self.b.named(stop - left, "whole")
        if (whole - start).known != 0:
            with self.b.loop(name, start, whole, lanes) as counter:
                yield self.vector_at(loop, counter, lanes, None, inner)
        if left.known != 0:
            with self.b.when(left > 0):
                yield self.vector_at(loop, whole, lanes, left, inner)

    def vector_at(
        self,
        loop: Index,
        first: Index,
        lanes: int,
        count: Index | None = None,
        inner: Sequence[Index] = (),
    ) -> Point:
        """Returns this point with `loop` at a vector, masked to `count` positions if that is given.

        Each position has a lane for every point of the `inner` loops, which are short and static.
        """
        period = estimated_points(inner)
        lanes *= period
        step, *index = unravel(lane_numbers(lanes), list(map(size_of, [loop, *inner])))
        point = self.at([loop, *inner], [first + step, *index])
        if lanes == 1:
            return replace(point, first=first)
        mask = TRUE if count is None else first_lanes(lanes, count * period)
        spanning = Spanning(loop, first, count, inner) if inner else None
        return replace(point, lanes=lanes, first=first, mask=mask, spanning=spanning)

    def evaluate(self, roots: Sequence[Scalar]) -> list[Scalar]:
        """Returns the expressions at this point, and emits the loads that they need."""
        straying = {x.pointer for x in elements_in(*roots) if self.lanes > 1 and may_stray(x.guard)}
        return rewrite(
            roots, partial(self._lower, straying), {**self._repeated(roots), **self.bound}
        )

    def _repeated(self, roots: Sequence[Scalar]) -> dict[Scalar, Scalar]:
        """Computes in a narrow vector what the inner loops do not change, and repeats its lanes."""
        if self.spanning is None:
            return {}
        loop, first, count, inner = self.spanning
        period, parts = estimated_points(inner), invariant_parts(roots, inner)
        narrow = replace(self, lanes=1, mask=TRUE, spanning=None)
        values = narrow.vector_at(loop, first, self.lanes // period, count).evaluate(parts)
        picks = [lane // period for lane in range(self.lanes)]
        return {
            part: x if self.b.lanes(x) == 1 else self.b.shuffle(x, x, picks)
            for part, x in zip(parts, values, strict=True)
        }

    def store(self, stores: Sequence[Store]) -> None:
        """Emits the stores. All loads come first, since a scatter reads what it overwrites."""
        parts = iter(self.evaluate([x for place, value in stores for x in (*place.args, value)]))
        for place, _ in stores:
            address, guard, value = next(parts), next(parts), next(parts)
            is_uniform = self.b.lanes(guard) == 1
            with self.b.when(guard if is_uniform else TRUE):
                offset, guard = self._offset(address), TRUE if is_uniform else guard
                if access := self._shuffled(offset, guard):
                    access.store(place.pointer, value)
                else:
                    self.b.store(place.pointer, offset, value, self.lanes, self.mask & guard)

    def prefetch(self) -> None:
        """Prefetches one vector's cache lines at each of the places `ahead`."""
        lane = lane_numbers(self.lanes)
        addresses = self.evaluate([place.address for place in self.ahead])
        for place, address in zip(self.ahead, addresses, strict=True):
            first, last = (
                substitute([address], {lane: constant(n)})[0] for n in (0, self.lanes - 1)
            )
            reach, line = (last - first).known or 0, CACHE_LINE // place.type.bytes
            for skipped in range(min(reach, 0), max(reach, 0) + 1, line):
                self.b.prefetch(place.pointer, first + skipped)

    def _lower(self, straying: Collection[Value], node: Scalar) -> Scalar:
        if not isinstance(node, Element):
            return _with_narrow_lanes(node)
        offset = self._offset(node.address)
        if offset is node.address and self.b.lanes(offset) == 1:  # All lanes read one element.
            is_needed = self.b.across_lanes("or", node.guard)
            return self.b.load(node.pointer, offset, 1, is_needed)
        if access := self._shuffled(offset, node.guard):
            return access.load(node.pointer)
        if node.pointer in straying and self.b.lanes(offset) == 1:
            # On x86, a load from an unmapped page is slow even if all of its lanes are masked off.
            offset = select(all_of(_may_hold(self.b, x) for x in conjuncts(node.guard)), offset, 0)
        return self.b.load(node.pointer, offset, self.lanes, self.mask & node.guard)

    def _shuffled(self, offset: Index, guard: Scalar) -> ShuffledAccess | None:
        """Returns contiguous accesses that can take the place of a gather or a scatter."""
        if self.lanes == 1 or self.b.lanes(offset) == 1:
            return None
        return shuffled_access(self.b, offset, self.lanes, self.mask, guard)

    def _offset(self, address: Index) -> Index:
        """Returns the first lane's address if the others follow it, or else all of them."""
        lane = lane_numbers(self.lanes)
        if self.lanes > 1 and stride(address, lane) == 1 and self.b.lanes(address - lane) == 1:
            return address - lane
        return address


def may_stray(guard: Scalar) -> bool:
    """Returns whether an index may lie further out of bounds than padding would take it."""
    for test in conjuncts(guard):
        if isinstance(test, Apply) and test.primitive in ("ge", "lt"):
            low, high = bounds(test.args[0] - test.args[1])
            if (-low if test.primitive == "ge" else high) > _WIDEST_PADDING:
                return True
    return False


def _may_hold(b: KernelBuilder, test: Scalar) -> Scalar:
    """Returns a scalar that is false only if the test fails in every lane."""
    match test:
        case Apply(primitive="ge" | "lt" as order, args=(Lane(lanes=lanes) as lane, limit)):
            test = apply(order, constant(lanes - 1 if order == "ge" else 0, lane.type), limit)
    return test if b.lanes(test) == 1 else TRUE


def _with_narrow_lanes(node: Scalar) -> Scalar:
    """Compares and converts `scalar + step * lanes` in 32 bits, where vectors hold more lanes."""
    if not isinstance(node, Apply) or node.args[0].type is not INDEX:
        return node
    is_comparison = node.primitive in COMPARISONS
    index = node.args[0] - node.args[1] if is_comparison else node.args[0]
    lane = next((term for term in terms_of(index)[0] if isinstance(term, Lane)), None)
    if lane is None or not 0 < (step := stride(index, lane) or 0) < I32.limits[1] // lane.lanes:
        return node
    base = index - step * lane
    if is_comparison and not any(isinstance(part, Lane) for part in nodes([base])):
        limit = clamp(-base, -1, step * lane.lanes).to(I32)
        return apply(node.primitive, lane_numbers(lane.lanes, I32) * step, limit)
    if node.primitive == "convert" and node.type.is_integer and node.type.bits <= 32:
        return base.to(node.type) + lane_numbers(lane.lanes, node.type) * step
    return node
