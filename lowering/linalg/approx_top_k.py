"""The lowering of XLA's approximate top-k."""

from collections.abc import Sequence
from functools import partial

from refc.dialects import linalg
from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import Index, Scalar, constant
from refc.dialects.stablehlo.approx_top_k import ApproxTopK
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.nests import emit_body


@lowers(ApproxTopK)
def approx_top_k(op: ApproxTopK, b: Builder) -> Sequence[Value]:
    """A sort, and the start of each of its results."""
    sizes, d = b.common_shape(*op.sorted_inputs), op.dimension
    inputs = [b.reshape(value, sizes) for value in op.sorted_inputs]
    arguments = accumulators(list(map(element_of, op.computation.args)))
    comparator = emit_body(arguments, b.inline(op.computation, arguments))
    types = (value.type for value in inputs)
    sort = b.insert(linalg.Sort.build(*types, ins=inputs, dimension=d, comparator=comparator))

    shapes = op.indices_of_shape_operands
    length = b.sizes_in(op.inputs[shapes[0]])[d] if shapes else constant(op.type.shape[d])
    b.require(length <= sizes[d], "cannot take {0} of {1} elements", length, sizes[d])
    sizes[d] = length

    def element(whole: Value, *index: Index) -> Scalar:
        return b.extract(whole, index)

    return [b.tabulate(sizes, partial(element, whole)) for whole in sort.results]
