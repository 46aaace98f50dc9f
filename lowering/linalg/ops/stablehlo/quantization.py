"""The lowering of quantizing and dequantizing."""

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import Index, Scalar
from refc.dialects.stablehlo.quantization import Scaling
from refc.dialects.upstream import arith
from refc.lowering.linalg.builder import Builder, lowers


@lowers(Scaling)
def scaling(op: Scaling, b: Builder) -> Value:
    """result[i] = operand[i] under the scale and zero point of i[dimension], or the only ones."""
    sizes, quantization = list(b.shape(op.operand)), op.quantized.quantization
    if (axis := quantization.dimension) is None:
        return b.map(op.operand, op.formula)
    sizes[axis] = b.equal(sizes[axis], len(quantization.scales))
    tables = [b.insert(arith.Constant.of(DenseAttr.of(*table))).result for table in op.parameters]

    def element(*index: Index) -> Scalar:
        parameters = (b.extract(table, [index[axis]]) for table in tables)
        return op.scaled(b.extract(op.operand, index), *parameters)

    return b.tabulate(sizes, element)
