"""Lowerings of elementwise ops, and of ops that make, rearrange and cut tensors."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from refc.dialects import arith, stablehlo
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, element_of, type_of
from refc.dialects.scalar.expression import (
    ONE,
    TRUE,
    ZERO,
    Constant,
    Index,
    Scalar,
    as_scalar,
    maximum,
    product,
    select,
)
from refc.dialects.scalar.ranges import within
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.nests import emit_empty

_MOST_SELECTED_INPUTS = 4


@lowers(stablehlo.Constant)
def constant(op: stablehlo.Constant, b: Builder) -> Value:
    """A splat is a loop nest, so that it fuses. Other constants stay bytes."""
    if op.value.is_splat:
        element = Constant(op.element_type, (), op.value.data[0])
        return b.tabulate(op.type.static_shape, lambda *index: element)
    return b.insert(arith.Constant.of(op.value)).result


@lowers(stablehlo.Elementwise)
def elementwise(op: stablehlo.Elementwise, b: Builder) -> Value:
    """result[i] = formula(operands[i]...), where a scalar operand stands for all its elements."""
    sizes = b.common_shape(*(x for x in op.operands if type_of(x).rank))

    def element(*index: Index) -> Scalar:
        return op.formula(*(b.extract(x, index[: type_of(x).rank]) for x in op.operands))

    return b.tabulate(sizes, element)


def _result_sizes(op: stablehlo.ShapedByOperand, b: Builder) -> Sequence[Index]:
    if op.output_shape is None:
        return list(map(as_scalar, op.type.static_shape))
    return b.sizes_in(op.output_shape)


@lowers(stablehlo.Counting)
def iota(op: stablehlo.Counting, b: Builder) -> Value:
    """result[i] = i[iota_dimension]."""
    return b.tabulate(_result_sizes(op, b), lambda *i: i[op.iota_dimension].to(op.element_type))


@lowers(stablehlo.Broadcasting)
def broadcast(op: stablehlo.Broadcasting, b: Builder) -> Value:
    """result[i] = operand[j], where j[d] = 0 if the operand's size is 1, else i[dims[d]]."""
    sizes = _result_sizes(op, b)
    placed = list(zip(b.shape(op.operand), op.broadcast_dimensions, strict=True))
    for size, d in placed:
        fits = size.eq(1) | size.eq(sizes[d])
        b.require(fits, "cannot stretch a size of {0} to {1}", size, sizes[d])

    def element(*index: Index) -> Scalar:
        source = [
            select(size.eq(sizes[d]), index[d], ZERO) if size is not ONE else ZERO
            for size, d in placed
        ]
        return b.extract(op.operand, source)

    return b.tabulate(sizes, element)


@lowers(stablehlo.Reshaping)
def reshape(op: stablehlo.Reshaping, b: Builder) -> Value:
    """The same elements in the same order."""
    sizes = _result_sizes(op, b)
    b.equal(product(b.shape(op.operand)), product(sizes))
    return b.reshape(op.operand, sizes)


@lowers(stablehlo.GetDimensionSize)
def get_dimension_size(op: stablehlo.GetDimensionSize, b: Builder) -> Value:
    """result = size[dimension]."""
    size = b.shape(op.operand)[op.dimension]
    b.require(size <= I32.limits[1], "has a size of {0}, which does not fit in i32", size)
    b.host.narrowed[size.to(I32)] = size
    return b.tabulate([], lambda: size.to(I32))


@lowers(stablehlo.Transpose)
def transpose(op: stablehlo.Transpose, b: Builder) -> Value:
    """result[i] = operand[j], where j[permutation[d]] = i[d]."""
    sizes, order = b.shape(op.operand), op.permutation

    def element(*index: Index) -> Scalar:
        return b.extract(op.operand, [index[order.index(d)] for d in range(len(order))])

    return b.tabulate([sizes[d] for d in order], element)


@lowers(stablehlo.Reverse)
def reverse(op: stablehlo.Reverse, b: Builder) -> Value:
    """result[i] = operand[j], where j[d] = size[d] - 1 - i[d] if d is reversed, else i[d]."""
    sizes = b.shape(op.operand)

    def element(*index: Index) -> Scalar:
        source = [sizes[d] - 1 - i if d in op.dimensions else i for d, i in enumerate(index)]
        return b.extract(op.operand, source)

    return b.tabulate(sizes, element)


@lowers(stablehlo.Slice)
def slice_(op: stablehlo.Slice, b: Builder) -> Value:
    """result[i] = operand[start + i * stride]."""
    for limit, size in zip(op.limit_indices, b.shape(op.operand), strict=True):
        b.require(size >= limit, f"needs a size of {limit}, but has {{0}}", size)

    def element(*index: Index) -> Scalar:
        source = [r.start + i * r.step for r, i in zip(op.ranges, index, strict=True)]
        return b.extract(op.operand, source)

    return b.tabulate(list(map(len, op.ranges)), element)


@lowers(stablehlo.Concatenate)
def concatenate(op: stablehlo.Concatenate, b: Builder) -> Value:
    """result[i] = inputs[k][i - start[k]], for the last k that starts at or before i."""
    axis, shapes = op.dimension, list(map(b.shape, op.inputs))
    *starts, total = accumulate((shape[axis] for shape in shapes), initial=ZERO)
    sizes = [
        total if d == axis else b.equal(*column)
        for d, column in enumerate(zip(*shapes, strict=True))
    ]

    def shifted(index: Sequence[Index], by: Index) -> list[Index]:
        return [i + by if d == axis else i for d, i in enumerate(index)]

    def element(*index: Index) -> Scalar:
        chosen = b.extract(op.inputs[0], index)
        for part, start in zip(op.inputs[1:], starts[1:], strict=True):
            chosen = select(index[axis] < start, chosen, b.extract(part, shifted(index, -start)))
        return chosen

    def placing(part: Value, start: Index) -> Callable[..., tuple[list[Index], list[Scalar]]]:
        return lambda _, index: (shifted(index, start), [b.extract(part, index)])

    is_shape = len(sizes) == 1 and total.known == len(shapes) <= 32
    if len(shapes) <= _MOST_SELECTED_INPUTS or is_shape:
        return b.tabulate(sizes, element)
    # Choosing among many inputs at every element would be slow, so each is written in its place.
    result = emit_empty(b, list(map(b.size, sizes)), op.element_type)
    for part, start in zip(op.inputs, starts, strict=True):
        [result] = b.update([result], b.shape(part), [], placing(part, start))
    return result


@lowers(stablehlo.Pad)
def pad(op: stablehlo.Pad, b: Builder) -> Value:
    """result[low + i * (interior + 1)] = operand[i]; the other elements are the padding value."""
    low, steps = op.edge_padding_low, [gap + 1 for gap in op.interior_padding]
    rows = zip(b.shape(op.operand), low, op.edge_padding_high, steps, strict=True)
    sizes = [before + dilated_size(size, step) + after for size, before, after, step in rows]
    for size in sizes:
        b.require(size >= 0, "has the negative size {0}", size)
    fill = b.extract(op.padding_value)
    return b.tabulate(sizes, lambda *index: padded_element(b, op.operand, index, low, steps, fill))


def dilated_size(size: Index, step: int) -> Index:
    return size if step == 1 else maximum((size - 1) * step + 1, 0)


def padded_element(
    b: Builder,
    operand: Value,
    index: Sequence[Index],
    low: Sequence[int],
    steps: Sequence[int],
    fill: Scalar | int,
) -> Scalar:
    """An element of `operand` spread out by `steps` and shifted by `low`, or else `fill`."""
    source, is_inside = [], TRUE
    for i, before, step, size in zip(index, low, steps, b.shape(operand), strict=True):
        source.append((i - before) // step)
        is_inside &= within(i - before, dilated_size(size, step)) & ((i - before) % step).eq(0)
    return select(is_inside, b.extract(operand, source), as_scalar(fill, element_of(operand)))
