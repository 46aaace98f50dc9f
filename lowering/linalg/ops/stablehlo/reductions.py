"""Lowerings of reductions, contractions and sort."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import element_of, type_of
from refc.dialects.scalar.expression import ONE, ZERO, Scalar, constant, read
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.common import Window, others, pick
from refc.dialects.stablehlo.dynamic_calls import DynamicReduceWindow
from refc.dialects.stablehlo.fourier import Fft
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.fourier import transformed
from refc.lowering.linalg.builder.scans import find_scan, may_regroup, scanned
from refc.lowering.linalg.builder.windows import (
    AnyWindow,
    DynamicWindow,
    fold_windows,
    in_window,
    paddings_in,
    window_positions,
)

T = TypeVar("T")


def _initial(op: Op, combiner: Combiner, inits: Sequence[Value]) -> list[Scalar]:
    pairs = zip(inits, map(element_of, op.results), strict=True)
    return [read(init, ()).to(combiner.held_as(element)) for init, element in pairs]


@lowers(stablehlo.Reduce)
def reduce(op: stablehlo.Reduce, b: Builder) -> Sequence[Value]:
    """results[i] = the body folded over inputs[i, k] for all k, from the initial values."""
    op.require_scalars()
    sizes, reduced = b.common_shape(*op.inputs), sorted(op.dimensions)
    kept, combiner = others(len(sizes), reduced), Combiner(op.body)

    def step(held: list[Scalar], i: Indices, k: Indices) -> list[Scalar]:
        by_dimension = dict(zip((*kept, *reduced), (*i, *k), strict=True))
        index = pick(by_dimension, range(len(sizes)))
        return b.combine(combiner, held + [b.extract(x, index) for x in op.inputs])

    initial = _initial(op, combiner, op.init_values)
    return b.rounded(b.fold(pick(sizes, kept), pick(sizes, reduced), initial, step), op.results)


@lowers(stablehlo.ReduceWindow)
def reduce_window(op: stablehlo.ReduceWindow, b: Builder) -> Sequence[Value]:
    """results[i] = the body folded over window i of the inputs, padded with the initial values."""
    op.require_scalars()
    extents = list(map(constant, op.window_dimensions))
    return _reduce_windows(op, op.body, b, op.inputs, op.init_values, op.windows, extents)


def _reduce_windows(
    op: Op,
    body: Block,
    b: Builder,
    inputs: Sequence[Value],
    inits: Sequence[Value],
    windows: Sequence[AnyWindow],
    extents: Indices,
) -> Sequence[Value]:
    combiner, shape = Combiner(body), b.common_shape(*inputs)
    fills, combine = _initial(op, combiner, inits), partial(b.combine, combiner)
    if may_regroup(combine, inits, fills) and (scan := find_scan(b, shape, windows, extents)):
        held = [b.convert(x, fill.type) for x, fill in zip(inputs, fills, strict=True)]
        return b.rounded(scanned(b, scan, held, fills, combine), op.results)
    sizes = list(map(window_positions, windows, shape, extents))
    return b.rounded(fold_windows(b, inputs, sizes, windows, extents, fills, combine), op.results)


@lowers(stablehlo.DotGeneral)
def dot_general(op: stablehlo.DotGeneral, b: Builder) -> Value:
    """result[batch, m, n] = the sum over k of lhs[batch, m, k] * rhs[batch, k, n]."""
    lhs_loops, rhs_loops = op.loops()
    placed = list(zip(lhs_loops + rhs_loops, b.shape(op.lhs) + b.shape(op.rhs), strict=True))
    loops = sorted({*lhs_loops, *rhs_loops})
    sizes = [b.equal(*(size for n, size in placed if n == loop)) for loop in loops]

    def term(i: Indices, k: Indices) -> Scalar:
        lhs = b.extract(op.lhs, pick((*i, *k), lhs_loops))
        rhs = b.extract(op.rhs, pick((*i, *k), rhs_loops))
        return op.factor(lhs, 0) * op.factor(rhs, 1)

    rank = op.type.rank
    return b.convert(b.sum(sizes[:rank], sizes[rank:], op.sum_type, term), op.element_type)


@lowers(stablehlo.Convolution)
def convolution(op: stablehlo.Convolution, b: Builder) -> Value:
    """result[n, i, f] = the sum over k and c of (window i of lhs[n])[k, c] * rhs[k, c, f]."""
    return _convolve(b, op, op.padded_windows(op.padding))


@lowers(stablehlo.DynamicConv)
def dynamic_conv(op: stablehlo.DynamicConv, b: Builder) -> Value:
    """As `convolution`, with a padding that is known only when the program runs."""
    unpadded = op.padded_windows(())
    pairs = zip(unpadded, paddings_in(b, op.padding, len(unpadded)), strict=True)
    windows = [DynamicWindow(w.stride, *pads, w.base_dilation, w.dilation) for w, pads in pairs]
    return _convolve(b, op, windows)


def _convolve(b: Builder, op: stablehlo.Convolving, spatial: Sequence[AnyWindow]) -> Value:
    """With groups, the output features are two loops, group and filter, which a reshape merges."""
    layout, groups = op.dimension_numbers, op.feature_group_count * op.batch_group_count
    batch, channels, *image = pick(b.shape(op.lhs), layout.input)
    filters, depth, *extents = pick(b.shape(op.rhs), layout.kernel)
    images, group_filters = b.size(batch // op.batch_group_count), b.size(filters // groups)
    b.equal(channels, depth * op.feature_group_count)
    b.equal(batch, images * op.batch_group_count)
    b.equal(filters, group_filters * groups)
    sizes = _placed(
        [images, filters, *map(window_positions, spatial, image, extents)], layout.output
    )
    split, group_loop = layout.output[1], [groups] if groups > 1 else []
    windows = _placed([Window(), Window(), *spatial], layout.input)
    zero = constant(0, op.sum_type)  # f8E8M0FNU has none
    # The loops that are summed run in the order of the input's dimensions, as its memory does.
    summed = [d for d in range(len(sizes)) if d != layout.input[0]]

    def term(i: Indices, k: Indices) -> Scalar:
        group = i[split] if group_loop else ZERO
        n, f, *at = pick([*i[:split], *i[split + len(group_loop) :]], layout.output)
        c, *inside = pick(dict(zip(summed, k, strict=True)), layout.input[1:])
        first = [n + group * images, c] if op.batch_group_count > 1 else [n, c + group * depth]
        offsets = _placed([ZERO, ZERO, *inside], layout.input)
        lhs = in_window(b, op.lhs, windows, _placed([*first, *at], layout.input), offsets, zero)
        taps = [extents[d] - 1 - x if d in op.reversed_dims else x for d, x in enumerate(inside)]
        rhs = b.extract(op.rhs, _placed([group * group_filters + f, c, *taps], layout.kernel))
        return op.factor(lhs, 0) * op.factor(rhs, 1)

    loops = [*sizes[:split], *group_loop, group_filters, *sizes[split + 1 :]]
    reduced = pick(_placed([ONE, depth, *extents], layout.input), summed)
    total = b.sum(loops, reduced, op.sum_type, term)
    return b.convert(b.reshape(total, sizes), op.element_type)


def _placed(items: Sequence[T], dims: Sequence[int]) -> list[T]:
    """`items[n]` at position `dims[n]`."""
    return [items[dims.index(d)] for d in range(len(dims))]


@lowers(stablehlo.Sort)
def sort(op: stablehlo.Sort, b: Builder) -> Sequence[Value]:
    """A stable sort along the dimension, whose comparator works on scalars."""
    return b.sort(op.inputs, op.dimension % type_of(op.inputs[0]).rank, b.comparator(op.comparator))


@lowers(DynamicReduceWindow)
def dynamic_reduce_window(op: DynamicReduceWindow, b: Builder) -> Sequence[Value]:
    """As `reduce_window`."""
    extents, strides, base_dilations, dilations = map(b.integers_in, op.steps)
    for step in (*extents, *strides, *base_dilations, *dilations):
        b.require(step > 0, "has the window size or step {0}, which is not positive", step)
    rows = zip(
        strides, paddings_in(b, op.padding, len(extents)), base_dilations, dilations, strict=True
    )
    windows = [
        DynamicWindow(stride, *pads, base, dilation) for stride, pads, base, dilation in rows
    ]
    return _reduce_windows(op, op.computation, b, op.reduced, op.init_values, windows, extents)


@lowers(Fft)
def fft(op: Fft, b: Builder) -> Value:
    """Each dimension is transformed in a few stages, which are products with small matrices."""
    for pair in zip(b.shape(op.operand)[-len(op.lengths) :], op.operand_sizes, strict=True):
        b.equal(*pair)
    return transformed(b, op.operand, op.fft_type, op.lengths, op.result_sizes, op.element_type)
