"""Runs expressions for several neighbouring points of one loop at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from refc.codegen.builder import KernelBuilder, Lane, lane_numbers
from refc.codegen.schedules.body import Element, Store, stride
from refc.dialects.core.types import I32, INDEX
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Apply,
    Index,
    Scalar,
    apply,
    as_scalar,
    clamp,
    nodes,
    rewrite,
    terms_of,
)
from refc.dialects.scalar.primitives import COMPARISONS


@dataclass(frozen=True)
class Point:
    """Where the enclosing loops stand. One of them may stand at a vector of `lanes` positions."""

    b: KernelBuilder
    bound: Mapping[Scalar, Scalar] = field(default_factory=dict)
    lanes: int = 1
    first: Index = ZERO  # the position of lane 0
    mask: Scalar = TRUE  # the lanes that are within that loop

    def at(self, keys: Sequence[Scalar], values: Sequence[Scalar]) -> Point:
        new = {key: value for key, value in zip(keys, values, strict=True) if key is not ZERO}
        return replace(self, bound={**self.bound, **new})

    def along(
        self, loop: Index, start: Index | int, stop: Index | int, lanes: int, name: str = "j"
    ) -> Iterator[Point]:
        """Opens a loop of whole vectors, and then a masked one for what is left, where needed."""
        start, stop = as_scalar(start), as_scalar(stop)
        left = (stop - start) % lanes
        whole = self.b.named(stop - left, "whole")
        if (whole - start).known != 0:
            with self.b.loop(name, start, whole, lanes) as counter:
                yield self.vector_at(loop, counter, lanes)
        if left.known != 0:
            with self.b.when(left > 0):
                yield self.vector_at(loop, whole, lanes, left)

    def vector_at(self, loop: Index, first: Index, lanes: int, count: Index | None = None) -> Point:
        point = self.at([loop], [first + lane_numbers(lanes)])
        if lanes == 1:
            return point
        mask = TRUE if count is None else lane_numbers(lanes, I32) < count.to(I32)
        return replace(point, lanes=lanes, first=first, mask=mask)

    def evaluate(self, roots: Sequence[Scalar]) -> list[Scalar]:
        """Issues the loads that `roots` need."""
        return rewrite(roots, self._lower, self.bound)

    def store(self, stores: Sequence[Store]) -> None:
        """Loads everything first, since a scatter reads what it overwrites."""
        parts = iter(self.evaluate([x for place, value in stores for x in (*place.args, value)]))
        for place, _ in stores:
            address, guard, value = next(parts), next(parts), next(parts)
            is_uniform = self.b.lanes(guard) == 1
            with self.b.when(guard if is_uniform else TRUE):
                mask = self.mask if is_uniform else self.mask & guard
                self.b.store(place.pointer, self._offset(address), value, self.lanes, mask)

    def _lower(self, node: Scalar) -> Scalar:
        if not isinstance(node, Element):
            return _with_narrow_lanes(node)
        offset = self._offset(node.address)
        if offset is node.address and self.b.lanes(offset) == 1:  # the same for all lanes
            is_needed = self.b.across_lanes("or", node.guard)
            return self.b.load(node.pointer, offset, 1, is_needed)
        return self.b.load(node.pointer, offset, self.lanes, self.mask & node.guard)

    def _offset(self, address: Index) -> Index:
        """The first lane's address if the others follow it, or else all their addresses."""
        lane = lane_numbers(self.lanes)
        if self.lanes > 1 and stride(address, lane) == 1 and self.b.lanes(address - lane) == 1:
            return address - lane
        return address


def _with_narrow_lanes(node: Scalar) -> Scalar:
    """Compares and converts `scalar + lane numbers` in 32 bits, which vectors are best at."""
    if not isinstance(node, Apply) or node.args[0].type is not INDEX:
        return node
    is_comparison = node.primitive in COMPARISONS
    index = node.args[0] - node.args[1] if is_comparison else node.args[0]
    lane = next((term for term in terms_of(index)[0] if isinstance(term, Lane)), None)
    if lane is None or stride(index, lane) != 1:
        return node
    base = index - lane
    if is_comparison and not any(isinstance(part, Lane) for part in nodes([base])):
        return apply(
            node.primitive, lane_numbers(lane.lanes, I32), clamp(-base, -1, lane.lanes).to(I32)
        )
    if node.primitive == "convert" and node.type.is_integer and node.type.bits <= 32:
        return base.to(node.type) + lane_numbers(lane.lanes, node.type)
    return node
