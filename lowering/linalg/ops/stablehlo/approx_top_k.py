"""The lowering of XLA's approximate top-k."""

from collections.abc import Sequence

from refc.dialects.core.constraints import replaced
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import constant
from refc.dialects.stablehlo.approx_top_k import ApproxTopK
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.movement import prefix


@lowers(ApproxTopK)
def approx_top_k(op: ApproxTopK, b: Builder) -> Sequence[Value]:
    """A sort, and the start of each of its results."""
    d = op.dimension
    ordered = b.sort(op.sorted_inputs, d, b.comparator(op.computation))
    sizes = b.shape(ordered[0])
    shapes = op.indices_of_shape_operands
    length = b.sizes_in(op.inputs[shapes[0]])[d] if shapes else constant(op.type.shape[d])
    b.require(length <= sizes[d], "cannot take {0} of {1} elements", length, sizes[d])
    return [prefix(b, x, replaced(sizes, d, length)) for x in ordered]
