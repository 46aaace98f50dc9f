"""This module lowers the deprecated ops of StableHLO."""

import math

from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import ONE, Index, Scalar, clamp, constant, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.einsum import Label, Summing
from refc.dialects.stablehlo.legacy import Broadcast, Map, TorchIndexSelect
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.movement import stretched


@lowers(Broadcast)
def broadcast(op: Broadcast, b: Builder) -> Value:
    """result[n, i] = operand[i]."""
    added = len(op.broadcast_sizes)
    sizes = [*map(constant, op.broadcast_sizes), *b.shape(op.operand)]
    return b.tabulate(sizes, lambda *index: b.extract(op.operand, index[added:]))


@lowers(Map)
def map_(op: Map, b: Builder) -> Value:
    """result[i] = computation(inputs[i]...)."""

    def element(*index: Index) -> Scalar:
        return b.inline(op.computation, [b.extract(x, index) for x in op.inputs])[0]

    return b.tabulate(b.common_shape(*op.inputs), element)


@lowers(TorchIndexSelect)
def torch_index_select(op: TorchIndexSelect, b: Builder) -> Value:
    """result[n, i, j, k] = operand[n, i, index[n, j], k]."""
    whole, indices = b.shape(op.operand), b.shape(op.index)
    for d in range(op.batch):
        b.equal(whole[d], indices[d])

    def element(*position: Index) -> Scalar:
        in_index, before, after = op.split(position)
        taken = clamp(b.offset(op.index, in_index), 0, whole[op.axis] - 1)
        return b.extract(op.operand, [*before, taken, *after])

    return b.tabulate(op.result_shape(whole, indices), element)


@lowers(Summing)
def einsum(op: Summing, b: Builder) -> Value:
    """result[i] = the sum over k of the product of operands[i, k]."""
    *inputs, output = op.labels()
    shapes = list(map(b.shape, op.operands))
    sizes = {
        label: b.equal(*found) if isinstance(label, str) else stretched(b, found)
        for label, found in op.sizes(shapes, ONE).items()
    }
    summed = [label for label in sizes if label not in output]

    def term(i: Indices, k: Indices) -> Scalar:
        at = dict(zip((*output, *summed), (*i, *k), strict=True))

        def factor(value: Value, labels: list[Label]) -> Scalar:
            pairs = zip(labels, b.shape(value), strict=True)
            index = [select(n.eq(1), 0, at[x]) if isinstance(x, int) else at[x] for x, n in pairs]
            return b.extract(value, index).to(op.working_type)

        first, *rest = map(factor, op.operands, inputs)
        return math.prod(rest, start=first)

    kept = [sizes[label] for label in output]
    total = b.sum(kept, [sizes[label] for label in summed], op.working_type, term)
    return b.map(total, lambda x: x.to(op.element_type))
