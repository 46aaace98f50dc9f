"""Lowerings of ops that cut, join and pad tensors."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from refc.dialects import stablehlo
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import ONE, ZERO, Index, Scalar, clamp, select
from refc.lowering.linalg.builder import Builder, Sizes, lowers
from refc.lowering.linalg.builder.nests import emit_empty
from refc.lowering.linalg.builder.windows import dilated_size, padded_element

_MOST_SELECTED_INPUTS = 4


def _sliced(b: Builder, operand: Value, starts: Sizes, strides: Sizes, sizes: Sizes) -> Value:
    def element(*index: Index) -> Scalar:
        rows = zip(starts, index, strides, strict=True)
        return b.extract(operand, [start + i * stride for start, i, stride in rows])

    return b.tabulate(sizes, element)


@lowers(stablehlo.Slice)
def slice_(op: stablehlo.Slice, b: Builder) -> Value:
    """result[i] = operand[start + i * stride]."""
    for limit, size in zip(op.limit_indices, b.shape(op.operand), strict=True):
        b.require(size >= limit, f"needs a size of {limit}, but has {{0}}", size)
    return _sliced(b, op.operand, op.start_indices, op.strides, list(map(len, op.ranges)))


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
    return _sliced(b, op.operand, firsts, strides, b.declared_sizes(sizes, op.type))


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


def _padded(b: Builder, op: stablehlo.Padding, low: Sizes, high: Sizes, interior: Sizes) -> Value:
    steps = [gap + 1 for gap in interior]
    rows = zip(b.shape(op.operand), low, high, steps, strict=True)
    sizes = [before + dilated_size(size, step) + after for size, before, after, step in rows]
    b.require_sizes(*sizes)
    fill, sizes = b.extract(op.padding_value), b.declared_sizes(sizes, op.type)
    return b.tabulate(sizes, lambda *index: padded_element(b, op.operand, index, low, steps, fill))


@lowers(stablehlo.Pad)
def pad(op: stablehlo.Pad, b: Builder) -> Value:
    """result[low + i * (interior + 1)] = operand[i]; the other elements are the padding value."""
    return _padded(b, op, op.edge_padding_low, op.edge_padding_high, op.interior_padding)


@lowers(stablehlo.DynamicPad)
def dynamic_pad(op: stablehlo.DynamicPad, b: Builder) -> Value:
    """As `pad`, with paddings that are known only when the program runs."""
    low, high, interior = map(b.integers_in, op.operands[2:])
    for gap in interior:
        b.require(gap >= 0, "has the negative interior padding {0}", gap)
    return _padded(b, op, low, high, interior)


def resized(b: Builder, value: Value, sizes: Sizes) -> Value:
    """`value`, cut or padded with zeros at its high edges."""
    low, steps = [0] * len(sizes), [1] * len(sizes)
    return b.tabulate(sizes, lambda *index: padded_element(b, value, index, low, steps, 0))


@lowers(stablehlo.SetDimensionSize)
def set_dimension_size(op: stablehlo.SetDimensionSize, b: Builder) -> Value:
    """result[i] = operand[i] where the operand has that element, and else 0."""
    sizes = list(b.shape(op.operand))
    sizes[op.dimension] = size = b.on_host(op.size)
    b.require_sizes(size)
    return resized(b, op.operand, sizes)
