"""This module lowers the ops that make, rearrange, cut, join and pad tensors."""

from refc.dialects import stablehlo
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32
from refc.dialects.scalar.expression import ONE, TRUE, ZERO, Index, Scalar, clamp, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.movement import DynamicBroadcastInDim
from refc.lowering.linalg.builder import Builder, Sizes, lowers
from refc.lowering.linalg.builder.movement import (
    concatenated,
    flipped,
    padded,
    resized,
    sliced,
    transposed,
)
from refc.lowering.linalg.builder.windows import dilated_size


def _result_sizes(op: stablehlo.ShapedByOperand, b: Builder) -> Indices:
    if op.output_shape is not None:
        return b.declared_sizes(b.sizes_in(op.output_shape), op.type)
    return [
        b.size(op.bounded_size(b.shape(op.operands[0])) if n is None else n) for n in op.type.shape
    ]


@lowers(stablehlo.Counting)
def iota(op: stablehlo.Counting, b: Builder) -> Value:
    """result[i] = i[iota_dimension]."""
    return b.tabulate(_result_sizes(op, b), lambda *i: i[op.iota_dimension].to(op.element_type))


@lowers(stablehlo.Broadcasting)
def broadcast(op: stablehlo.Broadcasting, b: Builder) -> Value:
    """result[i] = operand[j], where j[d] = 0 if the operand's size is 1, else i[dims[d]]."""
    sizes = _result_sizes(op, b)
    placed = list(zip(b.shape(op.operand), op.broadcast_dimensions, strict=True))
    hinted = op.known_nonexpanding_dimensions if isinstance(op, DynamicBroadcastInDim) else ()
    are_kept = []
    for position, (size, d) in enumerate(placed):
        may_stretch = size.known in (None, 1) and position not in hinted
        fits = size.eq(sizes[d]) | size.eq(1) if may_stretch else size.eq(sizes[d])
        b.require(fits, "cannot stretch a size of {0} to {1}", size, sizes[d])
        are_kept.append(size.ne(1) if may_stretch and size is not sizes[d] else TRUE)

    def element(*index: Index) -> Scalar:
        pairs = zip(are_kept, op.broadcast_dimensions, strict=True)
        return b.extract(op.operand, [select(is_kept, index[d], ZERO) for is_kept, d in pairs])

    return b.tabulate(sizes, element)


@lowers(stablehlo.Reshaping)
def reshape(op: stablehlo.Reshaping, b: Builder) -> Value:
    """The result has the same elements in the same order."""
    sizes = _result_sizes(op, b)
    return b.checked_reshape(op.operand, sizes)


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
    return transposed(b, op.operand, op.permutation)


@lowers(stablehlo.Reverse)
def reverse(op: stablehlo.Reverse, b: Builder) -> Value:
    """result[i] = operand[j], where j[d] = size[d] - 1 - i[d] if d is reversed, else i[d]."""
    return flipped(b, op.operand, op.dimensions)


@lowers(stablehlo.Slice)
def slice_(op: stablehlo.Slice, b: Builder) -> Value:
    """result[i] = operand[start + i * stride]."""
    for limit, size in zip(op.limit_indices, b.shape(op.operand), strict=True):
        b.require(size >= limit, f"needs a size of {limit}, but has {{0}}", size)
    return sliced(b, op.operand, op.start_indices, list(map(len, op.ranges)), op.strides)


@lowers(stablehlo.RealDynamicSlice)
def real_dynamic_slice(op: stablehlo.RealDynamicSlice, b: Builder) -> Value:
    """result[i] = operand[start + i * stride], with the start clamped so that the range fits."""
    starts, limits, strides = map(b.integers_in, op.operands[1:])
    firsts, sizes = [], []
    for size, start, limit, stride in zip(
        b.shape(op.operand), starts, limits, strides, strict=True
    ):
        span = b.leaf(limit - start)
        fits = (start <= limit) & (span >= 0) & (span <= size) & (stride > 0)
        b.require(fits, "has the range {0}:{1}:{2} in a size of {3}", start, limit, stride, size)
        firsts.append(start if start is ZERO else b.leaf(clamp(start, 0, size - span)))
        sizes.append(span if stride is ONE else select(span.eq(0), 0, (span - 1) // stride + 1))
    return sliced(b, op.operand, firsts, b.declared_sizes(sizes, op.type), strides)


@lowers(stablehlo.Concatenate)
def concatenate(op: stablehlo.Concatenate, b: Builder) -> Value:
    """result[i] = inputs[k][i - start[k]], for the last k that starts at or before i."""
    return concatenated(b, op.inputs, op.dimension)


def _padded(b: Builder, op: stablehlo.Padding, low: Sizes, high: Sizes, interior: Sizes) -> Value:
    steps = [gap + 1 for gap in interior]
    rows = zip(b.shape(op.operand), low, high, steps, strict=True)
    sizes = [before + dilated_size(size, step) + after for size, before, after, step in rows]
    b.require_sizes(*sizes)
    fill, sizes = b.extract(op.padding_value), b.declared_sizes(sizes, op.type)
    return padded(b, op.operand, sizes, low, fill, steps)


@lowers(stablehlo.Pad)
def pad(op: stablehlo.Pad, b: Builder) -> Value:
    """result[low + i * (interior + 1)] = operand[i]; the other elements are the padding value."""
    return _padded(b, op, op.edge_padding_low, op.edge_padding_high, op.interior_padding)


@lowers(stablehlo.DynamicPad)
def dynamic_pad(op: stablehlo.DynamicPad, b: Builder) -> Value:
    """This is `pad`, with paddings that are known only when the program runs."""
    low, high, interior = map(b.integers_in, op.operands[2:])
    for gap in interior:
        b.require(gap >= 0, "has the negative interior padding {0}", gap)
    return _padded(b, op, low, high, interior)


@lowers(stablehlo.SetDimensionSize)
def set_dimension_size(op: stablehlo.SetDimensionSize, b: Builder) -> Value:
    """result[i] = operand[i] where the operand has that element, and else 0."""
    sizes = list(b.shape(op.operand))
    sizes[op.dimension] = size = b.on_host(op.size)
    b.require_sizes(size)
    return resized(b, op.operand, sizes)
