"""This module lowers the elementwise ops of every dialect that does not broadcast."""

from collections.abc import Sequence

from refc.dialects import stablehlo
from refc.dialects.core.constraints import rank_of
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import TensorType
from refc.dialects.iree import util
from refc.dialects.scalar.elementwise import ElementwiseOp
from refc.dialects.scalar.expression import Index, Scalar
from refc.dialects.stablehlo.conversion import BitcastConvert
from refc.dialects.stablehlo.quantization import Scaling
from refc.dialects.tosa.movement import Identity
from refc.dialects.upstream import arith, tensor
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.host import traced
from refc.lowering.linalg.builder.movement import bitcast


@lowers(ElementwiseOp)
def elementwise(op: ElementwiseOp, b: Builder) -> Value:
    """result[i] = formula(operands[i]...), where a scalar operand stands for all its elements."""

    def element(*index: Index) -> Scalar:
        def of(x: Value) -> Scalar:
            return (
                b.extract(x, index[: rank_of(x)]) if isinstance(x.type, TensorType) else traced(x)
            )

        return op.formula(*map(of, op.operands))

    if isinstance(op.result.type, TensorType):
        return b.tabulate(b.common_shape(*filter(rank_of, op.operands)), element)
    return op.result if isinstance(op, arith.Arithmetic) else b.emit(element())


@lowers(Scaling)
def scaling(op: Scaling, b: Builder) -> Value:
    """result[i] = operand[i] under the scale and zero point of i[dimension], or the only ones."""
    sizes, quantization = list(b.shape(op.operand)), op.quantized.quantization
    if (axis := quantization.dimension) is None:
        return b.map(op.operand, op.formula)
    sizes[axis] = b.equal(sizes[axis], len(quantization.scales))
    tables = [b.constant(*table) for table in op.parameters]

    def element(*index: Index) -> Scalar:
        parameters = (b.extract(table, [index[axis]]) for table in tables)
        return op.scaled(b.extract(op.operand, index), *parameters)

    return b.tabulate(sizes, element)


@lowers(BitcastConvert)
def bitcast_convert(op: BitcastConvert, b: Builder) -> Value:
    """Reads bits as another type. A wide element is a row of narrow ones, the lowest first."""
    return bitcast(b, op.operand, op.element_type)


@lowers(stablehlo.OptimizationBarrier, util.OptimizationBarrier, tensor.Cast, Identity)
def identity(op: Op, b: Builder) -> Sequence[Value]:
    """The results are the operands, checked against their declared types like any results.

    A barrier needs no more, since no later pass reorders arithmetic or recomputes a costly value.
    """
    return list(op.operands)
