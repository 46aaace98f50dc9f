"""Sorts each row's positions with a bitonic sort, and then gathers the operands in that order.

A bitonic sort compares fixed pairs, so all threads do the same work whatever the data. It is not
stable by itself, so ties are broken by position. Only keys and positions move while it runs:

    ys = sort(xs, comparator)     ->     entries = (position, keys(xs[position])) of the row
                                         bitonic sort of the entries, in shared memory
                                         ys[i] = xs[entries[i].position]
"""

from refc.codegen.schedules.body import Store
from refc.codegen.schedules.gpu.access.vectorization import as_word, from_word
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.sort.bitonic import BitonicSort, Comparator, Entry, Place, by_keys
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import points_in
from refc.codegen.schedules.sort_keys import key_pieces
from refc.codegen.schedules.vectors import Point
from refc.dialects import linalg
from refc.dialects.core.types import element_of
from refc.dialects.flow import DispatchKind
from refc.dialects.linalg.nest import accumulators, loops_over
from refc.dialects.scalar.expression import ZERO, Index, Scalar, nodes, select, substitute
from refc.dialects.upstream.tensor import sizes_of


def match(dispatch: GpuDispatch) -> linalg.Sort:
    return next(op for op in dispatch.ops if isinstance(op, linalg.Sort))


def emit(dispatch: GpuDispatch, op: linalg.Sort) -> None:
    b, (keys, precedes), index = dispatch.b, _keys_of(dispatch, op), loops_over(sizes_of(op.ins[0]))
    length, along = sizes_of(op.ins[0])[op.dimension], index[op.dimension]
    rows = [x for d, x in enumerate(index) if d != op.dimension and x is not ZERO]

    def elements_at(row: Index, position: Index) -> tuple[Point, list[Scalar]]:
        point = Point(b).at_position(rows, row, "i").at([along], [position])
        return point, point.evaluate([dispatch.element(x, index) for x in op.ins])

    def keys_at(place: Place) -> list[Scalar]:
        point, elements = elements_at(place.row, place.position)
        point = point.at(accumulators([x.type for x in elements]), elements)
        return point.evaluate(dispatch.addressed(keys))

    sort = BitonicSort(dispatch, points_in(rows), length, [key.type for key in keys])
    sort.emit(keys_at, precedes)
    targets = [dispatch.element(result, index) for result in op.results]
    with sort.results() as results:
        loaded = [elements_at(place.row, source) for place, source in results]
        for (place, _), (point, elements) in zip(results, loaded, strict=True):
            with b.when(place.exists):
                point.at([along], [place.position]).store(list(map(Store, targets, elements)))


def _keys_of(dispatch: GpuDispatch, op: linalg.Sort) -> tuple[list[Scalar], Comparator]:
    """Returns the keys' formulas, in which accumulators stand for elements, and their order.

    The keys are integers that are computed once, or else the elements that the comparator reads.
    """
    if pieces := key_pieces(op):
        return [piece.value for piece in pieces], by_keys

    both = accumulators([element_of(x) for x in op.ins] * 2)
    left, right = both[: len(op.ins)], both[len(op.ins) :]
    test = op.precedes(left, right)
    used = set(nodes([test]))
    read = [pair for pair in zip(left, right, strict=True) if not used.isdisjoint(pair)]

    def precedes(x: Entry, y: Entry) -> Scalar:
        # The sort is stable, so the later element goes first only if the comparator says so.
        is_later, elements = x[0] > y[0], {}
        for (first, second), own, other in zip(read, x[1:], y[1:], strict=True):
            elements[first] = from_word(select(is_later, own, other), first.type)
            elements[second] = from_word(select(is_later, other, own), first.type)
        [overtakes] = Point(dispatch.b).evaluate(dispatch.addressed(substitute([test], elements)))
        return overtakes.eq(is_later)

    return [as_word(first) for first, _ in read], precedes


SCHEDULE = Schedule(DispatchKind.SORT, match, emit)
