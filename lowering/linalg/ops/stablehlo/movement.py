"""This module lowers the ops that make, measure and rearrange tensors."""

from collections.abc import Sequence

from refc.dialects import stablehlo
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32
from refc.dialects.scalar.expression import TRUE, ZERO, Index, Scalar, select
from refc.dialects.stablehlo.movement import DynamicBroadcastInDim
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.movement import flipped, transposed


def _result_sizes(op: stablehlo.ShapedByOperand, b: Builder) -> Sequence[Index]:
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
