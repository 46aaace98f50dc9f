"""This module lowers the linalg ops of an input to the narrower forms that refc's passes take."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial

from xdsl.ir.affine import AffineDimExpr

from refc.dialects import linalg
from refc.dialects.core.constraints import with_dim, without
from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of, working_type
from refc.dialects.linalg.dimensional import Softmax
from refc.dialects.linalg.loops import Looping
from refc.dialects.linalg.nest import Nest
from refc.dialects.linalg.packing import Pack, Tiled, Unpack
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Constant,
    Index,
    Read,
    Scalar,
    all_of,
    apply,
    constant,
    maximum,
    rewrite,
    select,
)
from refc.dialects.scalar.indices import Indices
from refc.dialects.scalar.ranges import within
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.bodies import SCOPE, enforce
from refc.lowering.linalg.builder.host import traced
from refc.lowering.linalg.builder.inlining import splat_value
from refc.lowering.linalg.builder.movement import transposed


@lowers(linalg.Fill)
def fill(op: linalg.Fill, b: Builder) -> Value:
    """The fill becomes a loop nest, so that it fuses."""
    return b.tabulate(b.shape(op.outs), lambda *_: traced(op.ins))


@lowers(Looping)
def loops(op: Looping, b: Builder) -> Sequence[Value]:
    """Each group of outs becomes a nest whose parallel loops come first, after the checks."""
    for sizes in op.sizes_by_loop(b.shape):
        b.equal(*sizes)
    iteration, groups = op.nests(SCOPE)
    enforce(b, iteration)

    def without_fills(node: Scalar) -> Scalar:
        """Sees through a filled out, so that a reduction starts from a constant."""
        return splat_value(node) if isinstance(node, Read) and node.tensor in op.outs else node

    results = list(op.outs)
    for nest, permutations in groups:
        totals = _with_bias_last(b, nest.with_roots(rewrite(nest.roots, without_fills)))
        for (n, order), total in zip(permutations.items(), totals, strict=True):
            total = b.convert(total, element_of(op.outs[n]))
            total = total if order == sorted(order) else transposed(b, total, order)
            results[n] = total if nest.destinations else _with_unit_dims(b, op, n, total)
    return results


def _with_bias_last(b: Builder, nest: Nest) -> Sequence[Value]:
    """Adds the start of a contraction afterwards, where the contraction schedules fuse it."""
    is_reduction = nest.initial and len(nest.sizes) > nest.parallel
    if not (is_reduction and nest.factors()) or isinstance(bias := nest.initial[0], Constant):
        return b.nest(nest)
    [total] = b.nest(dataclasses.replace(nest, initial=(constant(0, bias.type),)))
    return [b.tabulate(b.shape(total), lambda *index: bias + b.extract(total, index))]


def _with_unit_dims(b: Builder, op: Looping, position: int, value: Value) -> Value:
    sizes, indices = iter(b.shape(value)), op.maps[len(op.ins) + position].results
    return b.reshape(value, [next(sizes) if isinstance(i, AffineDimExpr) else 1 for i in indices])


@lowers(Softmax)
def softmax(op: Softmax, b: Builder) -> Value:
    """result = exp(x - the greatest x), over the sum of those along the dimension."""
    return softmax_along(b, op.ins[0], b.common_shape(*op.operands), op.dimension)


def softmax_along(b: Builder, source: Value, sizes: Indices, axis: int) -> Value:
    type, rows = element_of(source), without(sizes, axis)
    wide = working_type(type)

    def along(value: Value, row: Indices, k: Indices) -> Scalar:
        return b.extract(value, with_dim(row, axis, k[0])).to(wide)

    def greater(held: list[Scalar], row: Indices, k: Indices) -> list[Scalar]:
        return [maximum(held[0], along(source, row, k))]

    def power(*index: Index) -> Scalar:
        return apply(
            "exp", b.extract(source, index).to(wide) - b.extract(peak, without(index, axis))
        )

    def quotient(*index: Index) -> Scalar:
        return (b.extract(powers, index) / b.extract(total, without(index, axis))).to(type)

    [peak] = b.fold(rows, [sizes[axis]], [constant(-math.inf, wide)], greater)
    powers = b.tabulate(sizes, power)
    total = b.sum(rows, [sizes[axis]], wide, partial(along, powers))
    return b.tabulate(sizes, quotient)


def _checked_tiles(op: Tiled, b: Builder) -> dict[int, Index]:
    """Returns the size of a tile along each tiled dimension, in the order of the inner ones."""
    plain, packed = b.shape(op.plain), b.shape(op.packed)
    given = b.mixed(op.static_inner_tiles, op.group("inner_tiles"))
    tiles = dict(zip(op.inner_dims_pos, map(b.equal, given, packed[len(plain) :]), strict=True))
    for d, count in zip(op.order, packed, strict=False):
        tile = tiles.get(d, ONE)
        fits = (count * tile).eq(plain[d]) if op.is_exact(d) else count * tile >= plain[d]
        b.require(
            fits & (tile > 0), "has {0} tiles of {1} for a size of {2}", count, tile, plain[d]
        )
    return tiles


@lowers(Pack)
def pack(op: Pack, b: Builder) -> Value:
    """result[outer, inner] = source[outer * tile + inner], or the padding past its end."""
    tiles = _checked_tiles(op, b)

    def element(*index: Index) -> Scalar:
        outer = dict(zip(op.order, index, strict=False))
        inner = dict(zip(tiles, index[len(outer) :], strict=True))
        at = [outer[d] * tiles.get(d, ONE) + inner.get(d, ZERO) for d in sorted(outer)]
        if not op.padding_value:
            return b.extract(op.source, at)
        is_inside = all_of(map(within, at, b.shape(op.source)))
        return select(is_inside, b.extract(op.source, at), traced(op.padding_value[0]))

    return b.tabulate(b.shape(op.dest), element)


@lowers(Unpack)
def unpack(op: Unpack, b: Builder) -> Value:
    """result[i] = source[i // tile, i % tile]."""
    tiles = _checked_tiles(op, b)

    def element(*index: Index) -> Scalar:
        outer = [index[d] // tiles.get(d, ONE) for d in op.order]
        return b.extract(op.source, outer + [index[d] % tile for d, tile in tiles.items()])

    return b.tabulate(b.shape(op.dest), element)
