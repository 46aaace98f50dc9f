"""This module lowers top-k to a few passes that each find the next element, or to a sort."""

from collections.abc import Callable, Sequence

from refc.dialects import chlo
from refc.dialects.chlo.top_k import DynamicTopK, sort_key
from refc.dialects.core.constraints import replaced
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, element_of
from refc.dialects.scalar.expression import Index, Scalar, constant, minimum, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.approx_top_k import ApproxTopK
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.loops import Carried, repeat
from refc.lowering.linalg.builder.movement import inserted, prefix

_MOST_PASSES = 64  # A larger k is found by a sort.
_FEWEST_ELEMENTS_A_PASS = 8  # So is a k of over an eighth of the length.


@lowers(chlo.TopK)
def top_k(op: chlo.TopK, b: Builder) -> Sequence[Value]:
    """The results are the start of a stable sort, unless the op is marked to search for each."""
    return _top_k(b, op.operand, constant(op.k), op.largest, op.searches)


@lowers(DynamicTopK)
def dynamic_top_k(op: DynamicTopK, b: Builder) -> Sequence[Value]:
    """This is `chlo.top_k`, with a k that the host reads."""
    [k] = b.checked_sizes([b.on_host(op.inputs[1])])
    return _top_k(b, op.inputs[0], k, largest=True, searches=False)


def _top_k(b: Builder, operand: Value, k: Index, largest: bool, searches: bool) -> Sequence[Value]:
    """Finds the k places with the least keys, in order, and the values there."""
    *outer, length = b.shape(operand)
    b.require(length >= k, "cannot take {0} of {1} elements", k, length)

    def wide_key(x: Scalar) -> Scalar:
        return narrow.to(I32) if (narrow := sort_key(x, largest)).type.bits < 32 else narrow

    keys = b.map(operand, wide_key)
    is_few = k.known is not None and 0 < k.known <= _MOST_PASSES
    is_short = (length < k * _FEWEST_ELEMENTS_A_PASS).known
    order = _selected(b, keys, k) if searches and is_few and not is_short else _sorted(b, keys)

    def value(*i: Index) -> Scalar:
        return b.extract(operand, [*i[:-1], b.offset(order, i)])

    indices = prefix(b, order, [*outer, k])
    return [b.tabulate([*outer, k], value), indices]


def _sorted(b: Builder, keys: Value) -> Value:
    places = b.tabulate(b.shape(keys), lambda *i: i[-1].to(I32))
    last = len(b.shape(keys)) - 1
    return b.sort([keys, places], last, lambda pairs: pairs[0] < pairs[1])[1]


def _selected(b: Builder, keys: Value, k: Index) -> Value:
    """Each pass finds the least key after the last one taken, and then its first place."""
    *outer, length = b.shape(keys)

    def least(term: Callable[[Indices, Scalar, Scalar], Scalar], greatest: Scalar) -> Value:
        def step(held: list[Scalar], i: Indices, at: Indices) -> list[Scalar]:
            return [minimum(held[0], term(i, b.extract(keys, [*i, *at]), at[0].to(I32)))]

        return b.fold(outer, [length], [greatest], step)[0]

    def take_next(n: Index, carried: Carried) -> Carried:
        last_key, last_place, order = carried

        def is_left(i: Indices, key: Scalar, place: Scalar) -> Scalar:
            taken = b.extract(last_key, i)
            return (key > taken) | (key.eq(taken) & (place > b.extract(last_place, i)))

        def place_of_best(i: Indices, key: Scalar, place: Scalar) -> Scalar:
            return select(is_left(i, key, place) & key.eq(b.extract(best, i)), place, no_place)

        best = least(lambda i, key, place: select(is_left(i, key, place), key, no_key), no_key)
        place = least(place_of_best, no_place)
        return best, place, inserted(b, order, place, lambda i: [*i, n])

    first_key, no_key = (constant(limit, element_of(keys)) for limit in element_of(keys).limits)
    no_place, before = constant(I32.limits[1], I32), constant(-1, I32)
    inits = [
        b.tabulate(outer, lambda *i: first_key),
        b.tabulate(outer, lambda *i: before),
        b.tabulate([*outer, k], lambda *i: before),
    ]
    return repeat(b, k, inits, take_next)[2]


@lowers(ApproxTopK)
def approx_top_k(op: ApproxTopK, b: Builder) -> Sequence[Value]:
    """The results are the start of a stable sort."""
    d = op.dimension
    ordered = b.sort(op.sorted_inputs, d, b.comparator(op.computation))
    sizes = b.shape(ordered[0])
    shapes = op.indices_of_shape_operands
    length = b.sizes_in(op.inputs[shapes[0]])[d] if shapes else constant(op.type.shape[d])
    b.require(length <= sizes[d], "cannot take {0} of {1} elements", length, sizes[d])
    return [prefix(b, x, replaced(sizes, d, length)) for x in ordered]
