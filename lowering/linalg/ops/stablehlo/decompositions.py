"""This module lowers XLA's own custom calls for linear algebra to calls of LAPACK.

`compile-small-matrices` then makes kernels of those whose matrices are small.
"""

import math
from collections.abc import Sequence

from refc.dialects.core.op import Value
from refc.dialects.core.types import I32
from refc.dialects.linalg.nest import loops_over
from refc.dialects.scalar.expression import Scalar, minimum, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.decompositions import Decomposition, Eigh, LuDecomposition
from refc.lowering.linalg.builder import Builder, lowers


@lowers(Decomposition)
def decomposition(op: Decomposition, b: Builder) -> Sequence[Value]:
    """The results are those of LAPACK's routine."""
    return b.rounded(_call_lapack(op, b), op.results)


@lowers(LuDecomposition)
def lu_decomposition(op: LuDecomposition, b: Builder) -> Sequence[Value]:
    """The pivots count from 0. Undoing the swaps, the last first, finds where a row came from."""
    lu, from_one, _ = _call_lapack(op, b)
    pivots = b.map(from_one, lambda x: x - 1)
    swaps = b.shape(pivots)[-1]

    def undo(held: list[Scalar], index: Indices, step: Indices) -> list[Scalar]:
        [row], k = held, swaps - 1 - step[0]
        other = b.extract(pivots, [*index[:-1], k])
        return [select(row.eq(k.to(I32)), other, select(row.eq(other), k.to(I32), row))]

    sizes = b.shape(lu)[:-1]
    [order] = b.fold(sizes, [swaps], [loops_over(sizes)[-1].to(I32)], undo)
    return b.rounded([lu, pivots, order], op.results)


@lowers(Eigh)
def eigh(op: Eigh, b: Builder) -> Sequence[Value]:
    """A matrix for which LAPACK reports a failure gives NaN."""
    *results, info = _call_lapack(op, b)
    batch_rank = len(b.shape(info))

    def or_nan(x: Value) -> Value:
        def element(*index: Scalar) -> Scalar:
            return select(b.extract(info, index[:batch_rank]).eq(0), b.extract(x, index), math.nan)

        return b.tabulate(b.shape(x), element)

    return b.rounded(list(map(or_nan, results)), op.results)


def _call_lapack(op: Decomposition, b: Builder) -> Sequence[Value]:
    operands = [b.convert(x, op.computed_in) for x in op.arguments]
    *batch, m, n = b.shape(operands[0])
    sizes = {"m": m, "n": n, "k": b.size(minimum(m, n))}
    outs = [
        ((*batch, *map(sizes.__getitem__, letters)), type)
        for type, letters in op.lapack_layouts(op.computed_in)
    ]
    return b.host_call(op.lapack_target, operands, outs, op.lapack_config)
