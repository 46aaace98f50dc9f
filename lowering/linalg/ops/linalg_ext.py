"""This module lowers the ops of `iree_linalg_ext`, and so those of `tm_tensor`."""

from collections.abc import Sequence
from functools import partial

from refc.dialects import linalg, tm_tensor
from refc.dialects.core.constraints import replaced, with_dim, without
from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of
from refc.dialects.linalg.nest import accumulators, loops_over
from refc.dialects.linalg_ext import OneNest
from refc.dialects.linalg_ext.scan import Scan
from refc.dialects.linalg_ext.top_k import TopK
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    Scalar,
    maximum,
    select,
    substitute,
)
from refc.dialects.scalar.indices import Indices
from refc.dialects.upstream.tensor.bodies import Iteration
from refc.lowering.linalg.builder import Builder, lowers, scans
from refc.lowering.linalg.builder.bodies import SCOPE, enforce
from refc.lowering.linalg.builder.movement import concatenated, prefix


@lowers(Scan)
def scan(op: Scan, b: Builder) -> Sequence[Value]:
    """Each total of a short scan is a reduction of its own. A long one is a `linalg_ext.scan`."""
    (source, output, totals), axis = op.operands, op.dimension
    sizes, step = b.common_shape(source, output), op.step(SCOPE)
    length, rows = sizes[axis], list(map(b.equal, without(sizes, axis), b.shape(totals)))

    def merged(*sides: Scalar) -> Scalar:
        return substitute([step], dict(zip(accumulators([step.type] * 2), sides, strict=True)))[0]

    def term(index: Indices, i: Index) -> Scalar:
        if op.inclusive:
            return b.extract(source, replaced(index, axis, i)).to(step.type)
        before = b.extract(source, replaced(index, axis, i - 1))
        return select(i.eq(0), b.extract(totals, without(index, axis)), before).to(step.type)

    def add_term(held: list[Scalar], index: Indices, k: Indices) -> list[Scalar]:
        is_included = (k[0] > 0) & (k[0] <= index[axis])
        return [select(is_included, merged(held[0], term(index, k[0])), held[0])]

    if scans.is_long(sizes, axis) and op.reorderable_primitive(step):
        terms = b.tabulate(sizes, lambda *index: term(index, index[axis]))
        [result] = scans.scanned(b, scans.Scan(axis), [terms], lambda xs: [merged(*xs)])
    else:
        [result] = b.fold(sizes, [length], [term(loops_over(sizes), ZERO)], add_term)
    result = b.convert(result, op.element_type)

    def last(*row: Index) -> Scalar:
        final = b.extract(result, with_dim(row, axis, maximum(length - 1, 0)))
        return select(length > 0, final, b.extract(totals, row))

    return [result, b.tabulate(rows, last)]


@lowers(OneNest)
def one_nest(op: OneNest, b: Builder) -> Sequence[Value]:
    """The op becomes the nest that it means, after the checks of its sizes and indices."""
    for sizes in op.equal_sizes(SCOPE):
        b.equal(*sizes)
    iteration, nest = op.nest(SCOPE)
    if not op.skips_checks(None):
        enforce(b, iteration)
    return b.rounded(b.nest(nest), op.results)


@lowers(linalg.Sort)
def sort(op: linalg.Sort, b: Builder) -> Sequence[Value]:
    """The op stays, as a stable sort of tensors whose sizes are checked."""

    def holds(pairs: list[Scalar]) -> Scalar:
        return Iteration(op, SCOPE, []).run(op.comparator, pairs)[0]

    return b.sort(op.ins, op.dimension, op.strictly(holds))


@lowers(tm_tensor.Sort)
def sort_outs(op: tm_tensor.Sort, b: Builder) -> Sequence[Value]:
    """The outs are sorted together, stably."""
    return b.sort(op.outs, op.dimension, partial(op.precedes, SCOPE))


@lowers(TopK)
def topk(op: TopK, b: Builder) -> Sequence[Value]:
    """The results are the start of a stable sort of the outs followed by the ins."""
    axis, sizes, ins = op.dimension, b.common_shape(*op.ins), list(op.ins)
    if len(ins) < len(op.outs):
        ins.append(b.tabulate(sizes, lambda *index: index[axis].to(element_of(op.outs[1]))))
    ins = [concatenated(b, pair, axis) for pair in zip(op.outs, ins, strict=True)]
    kept = b.common_shape(*op.outs)
    return [prefix(b, x, kept) for x in b.sort(ins, axis, partial(op.precedes, SCOPE))]
