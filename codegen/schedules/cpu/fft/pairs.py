"""This module moves two elements that take turns along a loop, as a complex number's parts do.

Each of the two has a stride of 2, and alone would touch every cache line that the other does. So
they share one contiguous access of twice the width, and shuffles part or interleave them.
"""

from collections.abc import Iterator, Sequence

from refc.codegen.schedules.body import Element, Store, elements_in, stride
from refc.codegen.schedules.vectors import Point
from refc.dialects.scalar.expression import TRUE, Index, Scalar, captured


def evaluate_in_pairs(point: Point, roots: Sequence[Scalar], loop: Index) -> list[Scalar]:
    """Works as `point.evaluate`, where the point has a vector of `loop`."""
    b, lanes = point.b, point.lanes
    for pair in _pairs(elements_in(*roots), loop):
        address, mask = _access(point, pair, loop)
        both = b.load(pair[0].pointer, address, 2 * lanes, mask)
        point = point.at(pair, [b.shuffle(both, both, range(n, 2 * lanes, 2)) for n in (0, 1)])
    return point.evaluate(roots)


def store_in_pairs(point: Point, stores: Sequence[Store], loop: Index) -> None:
    """Works as `point.store`, where the point has a vector of `loop`."""
    places = [place for place, _ in stores]
    values = evaluate_in_pairs(point, [value for _, value in stores], loop)
    single = dict(zip(places, values, strict=True))
    for pair in _pairs(places, loop):
        address, mask = _access(point, pair, loop)
        both = _interleaved(point, [single.pop(place) for place in pair])
        point.b.store(pair[0].pointer, address, both, 2 * point.lanes, mask)
    point.store(list(map(Store, single, single.values())))


def _pairs(places: Sequence[Element], loop: Index) -> Iterator[tuple[Element, Element]]:
    """Yields pairs of the places, and each place once at most."""
    left = {
        x.moved_to(x.address): x
        for x in places
        if stride(x.address, loop) == 2 and not elements_in(x.address)
    }
    for even in list(left):
        if even in left and (odd := even.moved_to(even.address + 1)) in left:
            yield left.pop(even), left.pop(odd)


def _access(point: Point, pair: Sequence[Element], loop: Index) -> tuple[Index, Scalar]:
    """Returns where the pair's access starts, and its mask."""
    masks = [point.mask & guard for guard in point.evaluate([place.guard for place in pair])]
    [address] = point.at([loop], [point.first]).evaluate([pair[0].address])
    return address, TRUE if masks == [TRUE, TRUE] else _interleaved(point, masks)


def _interleaved(point: Point, pair: Sequence[Scalar]) -> Scalar:
    b, lanes = point.b, point.lanes
    even, odd = (captured(b.vector(x, lanes)) for x in pair)
    return b.shuffle(even, odd, [n // 2 + n % 2 * lanes for n in range(2 * lanes)])
