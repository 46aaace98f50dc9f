"""This module moves and reinterprets elements in the ways that several dialects share."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate

from refc.dialects.core.constraints import replaced
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType, element_of, storage_type
from refc.dialects.flow import Bitcast
from refc.dialects.scalar.expression import ONE, ZERO, Index, Scalar, constant, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.common import pick
from refc.dialects.stablehlo.conversion import from_bits, to_bits
from refc.dialects.upstream.expressions import Emitter
from refc.lowering.analysis.concatenations import MOST_SELECTED_INPUTS
from refc.lowering.linalg.builder import Builder, Sizes
from refc.lowering.linalg.builder.nests import emit_empty, emit_sizes, type_with
from refc.lowering.linalg.builder.windows import padded_element

_LONGEST_SHAPE = 32  # A vector of this many single elements may be a shape, which the host reads.


def sliced(b: Builder, value: Value, starts: Sizes, sizes: Sizes, strides: Sizes = ()) -> Value:
    """Computes result[i] = value[start + i * stride]."""

    def element(*index: Index) -> Scalar:
        rows = zip(starts, index, strides or [1] * len(index), strict=True)
        return b.extract(value, [start + i * stride for start, i, stride in rows])

    return b.tabulate(sizes, element)


def prefix(b: Builder, value: Value, sizes: Sizes) -> Value:
    """Returns the first elements of `value` along each dimension."""
    return sliced(b, value, [0] * len(sizes), sizes)


def inserted(b: Builder, whole: Value, part: Value, place: Callable[[Indices], Indices]) -> Value:
    """Returns `whole` with each part[i] written at place(i)."""
    return b.scatter([whole], b.shape(part), [], lambda _, i: (place(i), [b.extract(part, i)]))[0]


def transposed(b: Builder, value: Value, order: Sequence[int]) -> Value:
    """Computes result[i] = value[j], where j[order[d]] = i[d]."""
    sizes, places = b.shape(value), [order.index(d) for d in range(len(order))]
    return b.tabulate(pick(sizes, order), lambda *index: b.extract(value, pick(index, places)))


def flipped(b: Builder, value: Value, dims: Sequence[int]) -> Value:
    """Reverses the order of the elements along each of `dims`."""
    sizes = b.shape(value)

    def element(*index: Index) -> Scalar:
        return b.extract(value, [sizes[d] - 1 - i if d in dims else i for d, i in enumerate(index)])

    return b.tabulate(sizes, element)


def concatenated(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    """Computes result[i] = parts[k][i - start[k]], for the last k that starts at or before i."""
    shapes = list(map(b.shape, parts))
    *starts, total = accumulate((shape[axis] for shape in shapes), initial=ZERO)
    columns = enumerate(zip(*shapes, strict=True))
    sizes = [total if d == axis else b.equal(*column) for d, column in columns]

    def shifted(by: Index, index: Indices) -> Indices:
        return replaced(index, axis, index[axis] + by)

    def element(*index: Index) -> Scalar:
        chosen = b.extract(parts[0], index)
        for part, start in zip(parts[1:], starts[1:], strict=True):
            chosen = select(index[axis] < start, chosen, b.extract(part, shifted(-start, index)))
        return chosen

    is_shape = len(sizes) == 1 and total.known == len(parts) <= _LONGEST_SHAPE
    if len(parts) <= MOST_SELECTED_INPUTS or is_shape:
        return b.tabulate(sizes, element)
    result = emit_empty(b, list(map(b.size, sizes)), element_of(parts[0]))
    for part, start in zip(parts, starts, strict=True):
        result = inserted(b, result, part, partial(shifted, start))
    return result


def padded(
    b: Builder, value: Value, sizes: Sizes, low: Sizes, fill: Scalar | int, steps: Sizes = ()
) -> Value:
    """Computes result[low + i * step] = value[i], and gives the other elements `fill`."""
    steps = steps or [1] * len(sizes)
    return b.tabulate(sizes, lambda *index: padded_element(b, value, index, low, steps, fill))


def resized(b: Builder, value: Value, sizes: Sizes) -> Value:
    """Cuts `value`, or pads it with zeros, at its high edges."""
    return padded(b, value, sizes, [0] * len(sizes), 0)


def broadcast_map(
    b: Builder, placed: Sequence[tuple[Value, Sequence[int]]], formula: Callable[..., Scalar]
) -> Value:
    """Applies `formula` to tensors whose sizes of 1 stretch to those of the others.

    Each tensor comes with the dimension of the result that each of its own stands for.
    """
    declared = b.anchor_op.type.shape
    columns: list[list[Index]] = [[] for _ in declared]
    for value, dims in placed:
        for d, size in zip(dims, b.shape(value), strict=True):
            if size is not ONE and size not in columns[d]:
                columns[d].append(size)

    def element(value: Value, dims: Sequence[int], index: Indices) -> Scalar:
        pairs = zip(dims, b.shape(value), strict=True)
        at = [index[d] if columns[d] == [n] else select(n.eq(1), 0, index[d]) for d, n in pairs]
        return b.extract(value, at)

    sizes = [stretched(b, column or [ONE], n) for column, n in zip(columns, declared, strict=True)]
    return b.tabulate(sizes, lambda *index: formula(*(element(*x, index) for x in placed)))


def stretched(b: Builder, sizes: Indices, declared: int | None = None) -> Index:
    """Returns the size that all of these broadcast to."""
    whole = next((size for size in sizes if size.known is not None), None)
    if whole is None:
        whole = reduce(lambda first, size: select(first.eq(1), size, first), sizes)
        whole = b.size(whole) if declared is None else b.equal(whole, declared)
    for size in sizes:
        b.require(size.eq(whole) | size.eq(1), "cannot stretch a size of {0} to {1}", size, whole)
    return whole


def listed(b: Builder, elements: Sequence[Scalar], type: ElementType) -> Value:
    """Returns scalars as a vector that fuses, and that the host can see through."""

    def element(first: int, count: int, i: Index) -> Scalar:
        if count <= 1:
            return elements[first].to(type) if count else constant(0, type)
        half = count // 2
        return select(
            i < first + half, element(first, half, i), element(first + half, count - half, i)
        )

    return b.tabulate([len(elements)], partial(element, 0, len(elements)))


def emit_bitcast(
    host: Emitter, value: Value, sizes: Sequence[Index], element: ElementType
) -> Value:
    op = Bitcast.build(type_with(sizes, element), source=value, sizes=emit_sizes(host, sizes))
    return host.insert(op).result


def bitcast(b: Builder, value: Value, type: ElementType) -> Value:
    """Reads bits as another type. A wide element is a row of narrow ones, the lowest first."""
    source, sizes = element_of(value), b.shape(value)
    if source.bits == type.bits:
        return b.map(value, lambda x: x.bitcast(type))
    if source.bits > type.bits:
        sizes = (*sizes, constant(source.bits // type.bits))
    else:
        b.equal(sizes[-1], type.bits // source.bits)
        sizes = sizes[:-1]
    if min(source.bits, type.bits) >= 8:
        return emit_bitcast(b, value, sizes, type)

    def piece(*index: Index) -> Scalar:
        whole = to_bits(b.extract(value, index[:-1]))
        return from_bits(whole >> (index[-1] * type.bits).to(whole.type), type)

    def whole(*index: Index) -> Scalar:
        bits = storage_type(type)
        total = constant(0, bits)
        for n in range(type.bits // source.bits):
            total |= to_bits(b.extract(value, (*index, n))).to(bits) << n * source.bits
        return from_bits(total, type)

    return b.tabulate(sizes, piece if source.bits > type.bits else whole)
