"""The schedule for sort: a network on each row's keys, with ties broken by position."""

from collections.abc import Sequence
from typing import NamedTuple

from refc.codegen.schedules.body import Store
from refc.codegen.schedules.gpu.accesses import as_word, from_word
from refc.codegen.schedules.gpu.network import Entry, Network, Order, Place, by_keys
from refc.codegen.schedules.gpu.runs import Runs
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.codegen.schedules.sort_keys import key_pieces
from refc.codegen.schedules.vectors import Point
from refc.dialects import linalg
from refc.dialects.core.types import element_of
from refc.dialects.linalg.nest import accumulators, loops_over
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    Scalar,
    nodes,
    select,
    substitute,
)
from refc.dialects.upstream.tensor import sizes_of


class _Keys(NamedTuple):
    formulas: Sequence[Scalar]  # of the operands' elements, for which accumulators stand
    precedes: Order


def _keys_of(groups: Workgroups, op: linalg.Sort) -> _Keys:
    """Integers that are computed once, or else the elements that the comparator reads."""
    if pieces := key_pieces(op):
        return _Keys([piece.value for piece in pieces], by_keys)

    both = accumulators([element_of(x) for x in op.ins] * 2)
    left, right = both[: len(op.ins)], both[len(op.ins) :]
    test = op.precedes(left, right)
    read = [
        pair for pair in zip(left, right, strict=True) if not set(pair).isdisjoint(nodes([test]))
    ]

    def precedes(x: Entry, y: Entry) -> Scalar:
        """The later element goes first only if the comparator says so."""
        is_later, elements = x[0] > y[0], {}
        for (first, second), own, other in zip(read, x[1:], y[1:], strict=True):
            elements[first] = from_word(select(is_later, own, other), first.type)
            elements[second] = from_word(select(is_later, other, own), first.type)
        [overtakes] = Point(groups.b).evaluate(groups.addressed(substitute([test], elements)))
        return overtakes.eq(is_later)

    return _Keys([as_word(first) for first, _ in read], precedes)


def emit(groups: Workgroups, op: linalg.Sort) -> None:
    b, keys, index = groups.b, _keys_of(groups, op), loops_over(sizes_of(op.ins[0]))
    length, along = sizes_of(op.ins[0])[op.dimension], index[op.dimension]
    rows = Runs(tuple(x for d, x in enumerate(index) if d != op.dimension and x is not ZERO))

    def elements_at(row: Index, position: Index) -> tuple[Point, list[Scalar]]:
        point = rows.points(Point(b), row)[0].at([along], [position])
        return point, point.evaluate([groups.element(x, index) for x in op.ins])

    def keys_at(place: Place) -> list[Scalar]:
        point, elements = elements_at(place.row, place.position)
        point = point.at(accumulators([x.type for x in elements]), elements)
        return point.evaluate(groups.addressed(keys.formulas))

    network = Network(groups, rows.count, length, [key.type for key in keys.formulas])
    network.sort(keys_at, keys.precedes)
    targets = [groups.element(result, index) for result in op.results]
    with network.results() as results:
        loaded = [elements_at(place.row, source) for place, source in results]
        for (place, _), (point, elements) in zip(results, loaded, strict=True):
            with b.when(place.exists):
                point.at([along], [place.position]).store(list(map(Store, targets, elements)))
