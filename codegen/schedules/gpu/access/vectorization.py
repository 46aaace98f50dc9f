"""This module merges one thread's loads or stores at several points into accesses of 16 bytes.

An address is a sum of terms and a constant. Addresses that differ only in their constant are
neighbours, and the factors of their terms prove how they are aligned:

    x[8 * i + 0], x[8 * i + 1], ..., x[8 * i + 7]    ->    one load of four words, for f16

Narrow elements travel in whole 32-bit words, since a compiler splits a vector of shorts or bytes.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.body import Element, Store
from refc.codegen.schedules.gpu.hardware import VECTOR_BYTES
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import Value
from refc.dialects.core.types import (
    BOOL,
    ELEMENTS,
    INDEX,
    ElementType,
    integer_type,
    lanes_type,
    storage_type,
)
from refc.dialects.kernel import pointee, workgroup
from refc.dialects.scalar.expression import (
    TRUE,
    Accumulator,
    Apply,
    Index,
    Loop,
    Scalar,
    apply,
    captured,
    constant,
    linear,
    nodes,
    substitute,
    terms_of,
)
from refc.dialects.scalar.ranges import bounds

_WORD_BYTES = 4

# A vector lists neighbours in memory, in order, which one aligned access covers.
Vector = tuple[Element, ...]


def preload(points: Sequence[Point], roots: Sequence[Scalar], reuses: bool = False) -> list[Point]:
    """Loads all that `roots` read at the points, and returns points that know those values.

    With `reuses`, later code in the same block takes these values and does not load them again,
    so the memory must not change meanwhile.
    """
    b, bindings = points[0].b, addresses_at([point.bound for point in points], roots)
    values = (value for binding in bindings for value in binding.values())
    wanted = [x for x in nodes(values) if isinstance(x, Element)]
    loaded: dict[Scalar, Scalar] = {x: captured(b.values[x]) for x in wanted if x in b.values}
    missing = (x for x in wanted if x not in loaded)
    vector_of = {x: vector for vector in as_vectors(missing) for x in vector}
    for element in wanted:  # In this order, an index that is itself loaded precedes its use.
        if element not in loaded:
            vector = vector_of[element]
            [address, guard] = substitute(vector[0].args, loaded)
            loaded.update(zip(vector, _load(b, vector, address, guard), strict=True))
    if reuses:
        b.values.update({element: b.emit(value) for element, value in loaded.items()})
    return [
        point.at(list(binding), substitute(binding.values(), loaded))
        for point, binding in zip(points, bindings, strict=True)
    ]


def inputs_of(stores: Sequence[Store]) -> list[Scalar]:
    """Returns what must be computed to make the stores: their addresses, guards and values."""
    return [root for place, value in stores for root in (*place.args, value)]


def store_vectorized(
    points: Sequence[Point], stores: Sequence[Store], condition: Scalar = TRUE
) -> None:
    """Computes the values at all points, and then stores them. No two may go to one place."""
    b, places = points[0].b, [part for store in stores for part in store.place.args]
    values: dict[Element, Scalar] = {}
    for point, binding in zip(points, addresses_at([x.bound for x in points], places), strict=True):
        here = point.at(list(binding), point.evaluate(list(binding.values())))
        for place, value in stores:
            address, guard, result = here.evaluate([*place.args, value])
            values[Element(place.type, (address, guard), place.pointer)] = captured(b.emit(result))
    for vector in as_vectors(values):
        with b.when(condition & vector[0].guard):
            _store(b, vector, [values[place] for place in vector])


def load_vector(b: KernelBuilder, pointer: Value, first: Index, width: int) -> list[Scalar]:
    """Loads neighbouring elements in one access. The caller knows them to be aligned."""
    return _load(b, _vector_at(pointer, first, width), first, TRUE)


def store_vector(b: KernelBuilder, pointer: Value, first: Index, values: Sequence[Scalar]) -> None:
    """Stores neighbouring elements in one access. The caller knows them to be aligned."""
    _store(b, _vector_at(pointer, first, len(values)), values)


def _vector_at(pointer: Value, first: Index, width: int) -> Vector:
    return tuple(Element(pointee(pointer), (first + n, TRUE), pointer) for n in range(width))


# Finding neighbours


def addresses_at(
    points: Sequence[Mapping[Scalar, Scalar]], roots: Sequence[Scalar]
) -> list[dict[Scalar, Scalar]]:
    """Returns, for each point, what the elements in `roots` and their indices become there.

    Divisions of indices are simplified on the way, so that neighbours differ by a constant.
    """
    known = points[0]
    unbound: set[Scalar] = set()  # These depend on a loop or an accumulator with no value yet.
    keys = []
    for node in nodes(roots, known.__contains__):
        if isinstance(node, Accumulator | Loop) or not unbound.isdisjoint(node.args):
            unbound.add(node)
        elif isinstance(node, Element) or _is_index_by_constant(node):
            keys.append(node)
    order = nodes(keys, known.__contains__)
    simplifiable = {node for node in keys if not isinstance(node, Element)}

    def at(point: Mapping[Scalar, Scalar]) -> dict[Scalar, Scalar]:
        new = dict(point)
        for node in order:
            args = tuple([new[arg] for arg in node.args])
            new[node] = _simplified(node, *args) if node in simplifiable else node.with_args(args)
        return {key: new[key] for key in keys}

    return list(map(at, points))


def _is_index_by_constant(node: Scalar) -> bool:
    """Returns whether the node divides an index by a constant, or compares it with one."""
    if not isinstance(node, Apply) or node.args[0].type is not INDEX or node.args[-1].known is None:
        return False
    if node.primitive in ("div", "rem"):
        return node.args[1].known != 0 and min(bounds(arg)[0] for arg in node.args) >= 0
    return node.primitive in ("lt", "ge")


def _simplified(node: Scalar, x: Index, y: Index) -> Scalar:
    """Drops the part of `x` that cannot change the result, so that (8i + 3) // 32 is i // 4."""
    assert isinstance(node, Apply) and y.known is not None
    terms, offset = terms_of(x)
    common = math.gcd(y.known, *terms.values()) if terms else 1
    unit = common & -common  # For a power of two, the rule holds even if the sum wraps.
    whole, rest = _divided(x, unit), offset % unit
    if node.primitive == "div":
        return whole // (y.known // unit)
    if node.primitive == "rem":
        return whole % (y.known // unit) * unit + rest
    return apply(node.primitive, x - rest, y)


def _divided(x: Index, unit: int) -> Index:
    """Returns `x // unit`, rounded down, where `unit` divides the factor of every term."""
    terms, offset = terms_of(x)
    return linear(((term, factor // unit) for term, factor in terms.items()), offset // unit)


def as_vectors(elements: Iterable[Element]) -> list[Vector]:
    """Covers the elements, and no others, with the fewest aligned accesses."""
    neighbours: dict[tuple[Value, Scalar, Index], dict[int, Element]] = defaultdict(dict)
    for element in elements:
        offset = terms_of(element.address)[1]
        neighbours[element.pointer, element.guard, element.address - offset][offset] = element
    vectors = []
    for (_, _, base), by_offset in neighbours.items():
        left = dict(sorted(by_offset.items()))
        while left:
            offset, first = next(iter(left.items()))
            most = 1 if first.type is INDEX else VECTOR_BYTES // first.type.bytes
            width = math.gcd(most, offset, *terms_of(base)[0].values())
            while any(offset + k not in left for k in range(width)):
                width //= 2
            vectors.append(tuple(left.pop(offset + k) for k in range(width)))
    return vectors


# Moving narrow elements in words


def as_word(x: Scalar, word: ElementType = ELEMENTS["ui32"]) -> Scalar:
    """Puts the bits of a narrow element at the low end of a word. A wide one stays as it is."""
    if x.type.bytes >= word.bytes:
        return x
    return (x if x.type is BOOL else x.bitcast(storage_type(x.type))).to(word)


def from_word(word: Scalar, type: ElementType) -> Scalar:
    if word.type is type:
        return word
    bits = word.to(storage_type(type))
    return bits.ne(0) if type is BOOL else bits.bitcast(type)


def _in_words(b: KernelBuilder, vector: Vector, address: Index) -> tuple[Value, Index, ElementType]:
    """Returns the pointer, the offset and the element type through which a vector is accessed."""
    first = vector[0]
    if len(vector) == 1 or first.type.bytes >= _WORD_BYTES:
        return first.pointer, address, first.type
    word = integer_type(8 * min(len(vector) * first.type.bytes, _WORD_BYTES), signed=False)
    return b.offset(first.pointer, 0, word), _divided(address, word.bytes // first.type.bytes), word


def _load(b: KernelBuilder, vector: Vector, address: Index, guard: Scalar) -> list[Scalar]:
    type = vector[0].type
    pointer, offset, word = _in_words(b, vector, address)
    lanes = len(vector) * type.bytes // word.bytes

    def all_lanes() -> list[Scalar]:
        wide = b.load(pointer, offset, lanes)
        return [b.shuffle(wide, wide, [k]) for k in range(lanes)]

    if lanes == 1:
        words = [b.load(pointer, offset, 1, guard)]
    elif guard is TRUE:
        words = all_lanes()
    else:  # A GPU's vector load takes no mask, so it goes under a branch.
        held = [b.variable(constant(0, word), "lane") for _ in range(lanes)]
        with b.when(guard):
            for variable, value in zip(held, all_lanes(), strict=True):
                variable.set(value)
        words = [variable.get() for variable in held]
    if word is type:
        return words
    shifts = range(0, word.bits, 8 * type.bytes)
    return [from_word(x >> shift if shift else x, type) for x in words for shift in shifts]


def _store(b: KernelBuilder, vector: Vector, values: Sequence[Scalar]) -> None:
    type = vector[0].type
    pointer, offset, word = _in_words(b, vector, vector[0].address)
    if word is not type:
        bits, in_word = [as_word(x, word) for x in values], word.bytes // type.bytes
        values = bits[::in_word]
        for k in range(1, in_word):
            shift = 8 * type.bytes * k
            values = [x | y << shift for x, y in zip(values, bits[k::in_word], strict=True)]
    value = values[0]
    if len(values) > 1:
        lanes = lanes_type(len(values), word)
        pack = workgroup.Pack.build(lanes, elements=list(map(b.emit, values)))
        value = captured(b.insert(pack).result)
    b.store(pointer, offset, value, len(values))
