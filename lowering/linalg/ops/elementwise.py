"""This module lowers the elementwise ops of every dialect that does not broadcast."""

from refc.dialects.core.constraints import rank_of
from refc.dialects.core.op import Value
from refc.dialects.core.types import TensorType
from refc.dialects.scalar.elementwise import ElementwiseOp
from refc.dialects.scalar.expression import Index, Scalar
from refc.dialects.upstream import arith
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.host import traced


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
