"""This module lowers the ops of `tm_tensor`."""

import math
from collections.abc import Sequence
from functools import partial

from refc.dialects.core.constraints import replaced, with_dim, without
from refc.dialects.core.op import Value
from refc.dialects.core.types import BOOL, element_of
from refc.dialects.linalg.nest import accumulators, loops_over
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Index,
    Scalar,
    apply,
    maximum,
    select,
    substitute,
)
from refc.dialects.scalar.indices import Indices
from refc.dialects.tm_tensor.attention import Attention
from refc.dialects.tm_tensor.scan import Scan
from refc.dialects.tm_tensor.scatter import Scatter
from refc.dialects.tm_tensor.sorts import Sort, TopK
from refc.lowering.linalg.builder import Builder, lowers, scans
from refc.lowering.linalg.builder.bodies import SCOPE, enforce
from refc.lowering.linalg.builder.movement import concatenated, prefix
from refc.lowering.linalg.ops.linalg import softmax_along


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


@lowers(Scatter)
def scatter(op: Scatter, b: Builder) -> Sequence[Value]:
    """result[start + i] = body(updates[row, i], result[start + i]), once all are in range."""
    b.equal(*(b.shape(x)[0] for x in op.ins))
    iteration, nest = op.nest(SCOPE)
    enforce(b, iteration)
    return b.rounded(b.nest(nest), op.results)


@lowers(Attention)
def attention(op: Attention, b: Builder) -> Value:
    """The op becomes two products with a softmax between them, which `fuse-attention` finds."""
    (query, key, value, *masks), wide = op.ins, op.working_type
    *batch, rows, depth, keys, _ = (b.equal(*sizes) for sizes in op.sizes_by_role(b.shape))
    scale = 1 / apply("sqrt", depth.to(wide)) if op.scale is None else op.scale

    def score(*index: Index) -> Scalar:
        x = b.extract(products, index) * scale
        for mask in (b.extract(mask, index) for mask in masks):
            x = select(mask, x, -math.inf) if mask.type is BOOL else x + mask.to(wide)
        return x

    def keeps_any(held: list[Scalar], i: Indices, j: Indices) -> list[Scalar]:
        mask = b.extract(masks[0], [*i, *j])
        return [held[0] | (mask if mask.type is BOOL else mask.ne(-math.inf))]

    def element(*index: Index) -> Scalar:
        x = b.extract(total, index).to(op.element_type)
        return select(b.extract(is_open[0], index[:-1]), x, 0) if masks else x

    sizes = [*batch, rows, keys]
    *n, i, j, k = range(len(sizes) + 1)
    products = b.contract([query, key], [(*n, i, k), (*n, j, k)], len(sizes), wide)
    is_open = b.fold(sizes[:-1], [keys], [~TRUE], keeps_any) if masks else ()
    weights = softmax_along(b, b.tabulate(sizes, score), sizes, len(sizes) - 1)
    total = b.contract([weights, value], [(*n, i, k), (*n, k, j)], len(sizes), wide)
    return b.tabulate(b.shape(total), element)


@lowers(Sort)
def sort(op: Sort, b: Builder) -> Sequence[Value]:
    """The outs are sorted together, stably."""
    return b.sort(op.outs, op.dimension, partial(op.precedes, SCOPE))


@lowers(TopK)
def topk(op: TopK, b: Builder) -> Sequence[Value]:
    """The results are the start of a stable sort of the outs followed by the ins."""
    axis, sizes, type = op.dimension, b.common_shape(*op.ins), element_of(op.outs[1])
    indices = op.ins[1:] or [b.tabulate(sizes, lambda *index: index[axis].to(type))]
    joined = [
        concatenated(b, pair, axis) for pair in zip(op.outs, [op.ins[0], *indices], strict=True)
    ]
    ordered = b.sort(joined, axis, partial(op.precedes, SCOPE))
    return [prefix(b, x, b.common_shape(*op.outs)) for x in ordered]
