"""Merges what one thread loads or stores for several points into accesses of up to 16 bytes.

Addresses are sums. Those that differ only in their constant are neighbours, and the factors of
their other terms say how they are aligned:

    x[8 * i + 0], x[8 * i + 1], ..., x[8 * i + 7]    ->    one load of four words, for f16

Narrow elements travel in whole words, since a compiler splits a vector of shorts or bytes.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.body import Element, Store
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

WIDEST_BYTES = 16
_WORD_BYTES = 4

Chunk = tuple[Element, ...]  # neighbours in memory, in order, which one aligned access covers


def with_loads(
    points: Sequence[Point], roots: Sequence[Scalar], remembers: bool = False
) -> list[Point]:
    """The same points, at which all that `roots` read is already loaded.

    What it `remembers` is not loaded again within the same block of code, so it must not change.
    """
    b, found = points[0].b, placed([point.bound for point in points], roots)
    wanted = [x for x in nodes(y for at in found for y in at.values()) if isinstance(x, Element)]
    loaded: dict[Scalar, Scalar] = {x: captured(b.values[x]) for x in wanted if x in b.values}
    chunk_of = {x: chunk for chunk in chunks(x for x in wanted if x not in loaded) for x in chunk}
    for element in wanted:  # an index that is itself read comes before its use
        if element not in loaded:
            chunk = chunk_of[element]
            [address, guard] = substitute(chunk[0].args, loaded)
            loaded.update(zip(chunk, _load(b, chunk, address, guard), strict=True))
    if remembers:
        b.values.update({element: b.emit(value) for element, value in loaded.items()})
    return [
        point.at(list(at), substitute(at.values(), loaded))
        for point, at in zip(points, found, strict=True)
    ]


def store_together(
    points: Sequence[Point], stores: Sequence[Store], condition: Scalar = TRUE
) -> None:
    """Computes every value first. No two of the points may store to one place."""
    b, places = points[0].b, [store.place for store in stores]
    moved = placed([x.bound for x in points], [part for place in places for part in place.args])
    values: dict[Element, Scalar] = {}
    for point, at in zip(points, moved, strict=True):
        here = point.at(list(at), point.evaluate(list(at.values())))
        for place, value in stores:
            address, guard, result = here.evaluate([*place.args, value])
            values[Element(place.type, (address, guard), place.pointer)] = captured(b.emit(result))
    for chunk in chunks(values):
        with b.when(condition & chunk[0].guard):
            _store(b, chunk, [values[place] for place in chunk])


def placed(
    points: Sequence[Mapping[Scalar, Scalar]], roots: Sequence[Scalar]
) -> list[dict[Scalar, Scalar]]:
    """For each point, the elements and the divisions of indices in `roots`, as they are there."""
    known = points[0]
    later: set[Scalar] = set()  # these depend on what has no value yet
    keys = []
    for node in nodes(roots, known.__contains__):
        if isinstance(node, Accumulator | Loop) or not later.isdisjoint(node.args):
            later.add(node)
        elif isinstance(node, Element) or _is_by_a_constant(node):
            keys.append(node)
    order = nodes(keys, known.__contains__)
    simplifiable = {node for node in keys if not isinstance(node, Element)}

    def at(point: Mapping[Scalar, Scalar]) -> dict[Scalar, Scalar]:
        new = dict(point)
        for node in order:
            args = tuple([new[arg] for arg in node.args])
            new[node] = _regrouped(node, *args) if node in simplifiable else node.with_args(args)
        return {key: new[key] for key in keys}

    return list(map(at, points))


def _is_by_a_constant(node: Scalar) -> bool:
    if not isinstance(node, Apply) or node.args[0].type is not INDEX or node.args[-1].known is None:
        return False
    if node.primitive in ("div", "rem"):
        return node.args[1].known != 0 and min(bounds(arg)[0] for arg in node.args) >= 0
    return node.primitive in ("lt", "ge")


def _regrouped(node: Scalar, x: Index, y: Index) -> Scalar:
    """Takes out of `x` the part that cannot change the result: (8i + 3) // 32 is i // 4."""
    assert isinstance(node, Apply) and y.known is not None
    terms, offset = terms_of(x)
    common = math.gcd(y.known, *terms.values()) if terms else 1
    unit = common & -common  # a power of two, for which it holds even if the sum wraps
    whole, rest = _divided(x, unit), offset % unit
    if node.primitive == "div":
        return whole // (y.known // unit)
    if node.primitive == "rem":
        return whole % (y.known // unit) * unit + rest
    return apply(node.primitive, x - rest, y)


def _divided(x: Index, unit: int) -> Index:
    """`x // unit`, rounded down, where `unit` divides every factor of `x`."""
    terms, offset = terms_of(x)
    return linear(((term, factor // unit) for term, factor in terms.items()), offset // unit)


def chunks(elements: Iterable[Element]) -> list[Chunk]:
    """Covers the elements, and no others, with the fewest accesses."""
    families: dict[tuple[Value, Scalar, Index], dict[int, Element]] = defaultdict(dict)
    for element in elements:
        offset = terms_of(element.address)[1]
        families[element.pointer, element.guard, element.address - offset][offset] = element
    found = []
    for (_, _, base), family in families.items():
        left = dict(sorted(family.items()))
        while left:
            offset, first = next(iter(left.items()))
            most = 1 if first.type is INDEX else WIDEST_BYTES // first.type.bytes
            length = math.gcd(most, offset, *terms_of(base)[0].values())
            while any(offset + k not in left for k in range(length)):
                length //= 2
            found.append(tuple(left.pop(offset + k) for k in range(length)))
    return found


def _run(pointer: Value, first: Index, length: int) -> Chunk:
    return tuple(Element(pointee(pointer), (first + n, TRUE), pointer) for n in range(length))


def load_run(b: KernelBuilder, pointer: Value, first: Index, length: int) -> list[Scalar]:
    """Neighbours that the caller knows to be aligned, in one access."""
    return _load(b, _run(pointer, first, length), first, TRUE)


def store_run(b: KernelBuilder, pointer: Value, first: Index, values: Sequence[Scalar]) -> None:
    _store(b, _run(pointer, first, len(values)), values)


def as_word(x: Scalar, word: ElementType = ELEMENTS["ui32"]) -> Scalar:
    """The bits of a narrow element, at the low end. A wider element stays as it is."""
    if x.type.bytes >= word.bytes:
        return x
    return (x if x.type is BOOL else x.bitcast(storage_type(x.type))).to(word)


def from_word(word: Scalar, type: ElementType) -> Scalar:
    if word.type is type:
        return word
    bits = word.to(storage_type(type))
    return bits.ne(0) if type is BOOL else bits.bitcast(type)


def _in_words(b: KernelBuilder, chunk: Chunk, address: Index) -> tuple[Value, Index, ElementType]:
    """The pointer, the offset and the type through which a chunk is reached."""
    first = chunk[0]
    if len(chunk) == 1 or first.type.bytes >= _WORD_BYTES:
        return first.pointer, address, first.type
    word = integer_type(8 * min(len(chunk) * first.type.bytes, _WORD_BYTES), signed=False)
    return b.offset(first.pointer, 0, word), _divided(address, word.bytes // first.type.bytes), word


def _load(b: KernelBuilder, chunk: Chunk, address: Index, guard: Scalar) -> list[Scalar]:
    type = chunk[0].type
    pointer, offset, word = _in_words(b, chunk, address)
    lanes = len(chunk) * type.bytes // word.bytes

    def all_lanes() -> list[Scalar]:
        wide = b.load(pointer, offset, lanes)
        return [b.shuffle(wide, wide, [k]) for k in range(lanes)]

    if lanes == 1:
        words = [b.load(pointer, offset, 1, guard)]
    elif guard is TRUE:
        words = all_lanes()
    else:  # a vector takes no mask
        held = [b.variable(constant(0, word), "lane") for _ in range(lanes)]
        with b.when(guard):
            for variable, value in zip(held, all_lanes(), strict=True):
                variable.set(value)
        words = [variable.get() for variable in held]
    if word is type:
        return words
    shifts = range(0, word.bits, 8 * type.bytes)
    return [from_word(x >> shift if shift else x, type) for x in words for shift in shifts]


def _store(b: KernelBuilder, chunk: Chunk, values: Sequence[Scalar]) -> None:
    type = chunk[0].type
    pointer, offset, word = _in_words(b, chunk, chunk[0].address)
    if word is not type:
        bits = [as_word(x, word) for x in values]
        count = word.bytes // type.bytes
        values = bits[::count]
        for k in range(1, count):
            values = [
                x | y << 8 * type.bytes * k for x, y in zip(values, bits[k::count], strict=True)
            ]
    value = values[0]
    if len(values) > 1:
        vector = lanes_type(len(values), word)
        pack = workgroup.Pack.build(vector, elements=list(map(b.emit, values)))
        value = captured(b.insert(pack).result)
    b.store(pointer, offset, value, len(values))
