"""The lowering of XLA's approximate top-k."""

from collections.abc import Sequence
from functools import partial

from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import Index, Scalar, constant
from refc.dialects.stablehlo.approx_top_k import ApproxTopK
from refc.lowering.linalg.builder import Builder, lowers


@lowers(ApproxTopK)
def approx_top_k(op: ApproxTopK, b: Builder) -> Sequence[Value]:
    """A sort, and the start of each of its results."""
    d = op.dimension
    ordered = b.sort(op.sorted_inputs, d, op.computation)
    sizes = list(b.shape(ordered[0]))
    shapes = op.indices_of_shape_operands
    length = b.sizes_in(op.inputs[shapes[0]])[d] if shapes else constant(op.type.shape[d])
    b.require(length <= sizes[d], "cannot take {0} of {1} elements", length, sizes[d])
    sizes[d] = length

    def element(whole: Value, *index: Index) -> Scalar:
        return b.extract(whole, index)

    return [b.tabulate(sizes, partial(element, whole)) for whole in ordered]
