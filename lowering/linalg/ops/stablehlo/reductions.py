"""This module lowers reductions, contractions, Fourier transforms and sort."""

from collections.abc import Sequence
from functools import partial

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import element_of, type_of
from refc.dialects.core.windows import Window
from refc.dialects.iree.hints import HIGHEST_PRECISION
from refc.dialects.scalar.expression import Scalar, constant, read
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.common import others, pick
from refc.dialects.stablehlo.dynamic_calls import DynamicReduceWindow
from refc.dialects.stablehlo.fourier import Fft
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.fourier import transformed
from refc.lowering.linalg.builder.scans import cumulative, find_scan
from refc.lowering.linalg.builder.wide_windows import has_wide_windows, slide
from refc.lowering.linalg.builder.windows import (
    convolved,
    fold_windows,
    paddings_in,
    window_positions,
)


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
    windows: Sequence[Window],
    extents: Indices,
) -> Sequence[Value]:
    combiner, shape = Combiner(body), b.common_shape(*inputs)
    fills, combine = _initial(op, combiner, inits), partial(b.combine, combiner)
    if scan := find_scan(b, shape, windows, extents):
        return b.rounded(cumulative(b, scan, inputs, fills, combine), op.results)
    if has_wide_windows(windows, extents, fills, combine):
        return b.rounded(slide(b, inputs, windows, extents, fills, combine), op.results)
    sizes = list(map(window_positions, windows, shape, extents))
    return b.rounded(fold_windows(b, inputs, sizes, windows, extents, fills, combine), op.results)


@lowers(stablehlo.DotGeneral)
def dot_general(op: stablehlo.DotGeneral, b: Builder) -> Value:
    """result[batch, m, n] = the sum over k of lhs[batch, m, k] * rhs[batch, k, n]."""
    total = b.contract([op.lhs, op.rhs], op.loops(), op.type.rank, op.working_type, op.factor)
    return b.convert(total, op.element_type)


@lowers(stablehlo.Convolution)
def convolution(op: stablehlo.Convolution, b: Builder) -> Value:
    """result[n, i, f] = the sum over k and c of (window i of lhs[n])[k, c] * rhs[k, c, f]."""
    return _convolve(b, op, op.padded_windows(op.padding))


@lowers(stablehlo.DynamicConv)
def dynamic_conv(op: stablehlo.DynamicConv, b: Builder) -> Value:
    """This is `convolution`, with a padding that is known only when the program runs."""
    unpadded = op.padded_windows(())
    pairs = zip(unpadded, paddings_in(b, op.padding, len(unpadded)), strict=True)
    windows = [Window(w.stride, *pads, w.base_dilation, w.dilation) for w, pads in pairs]
    return _convolve(b, op, windows)


def _convolve(b: Builder, op: stablehlo.Convolving, windows: Sequence[Window]) -> Value:
    if "HIGHEST" in op.precision_config:
        op.attributes[HIGHEST_PRECISION] = UnitAttr()  # The nest that replaces the op inherits it.
    groups = op.feature_group_count, op.batch_group_count
    total = convolved(b, op.lhs, op.rhs, op.dimension_numbers, windows, op.reversed_dims, *groups)
    return b.convert(total, op.element_type)


@lowers(stablehlo.Sort)
def sort(op: stablehlo.Sort, b: Builder) -> Sequence[Value]:
    """The op becomes a stable sort along the dimension, whose comparator works on scalars."""
    return b.sort(op.inputs, op.dimension % type_of(op.inputs[0]).rank, b.comparator(op.comparator))


@lowers(DynamicReduceWindow)
def dynamic_reduce_window(op: DynamicReduceWindow, b: Builder) -> Sequence[Value]:
    """This is `reduce_window`, with windows that are known only when the program runs."""
    extents, strides, base_dilations, dilations = map(b.integers_in, op.steps)
    for step in (*extents, *strides, *base_dilations, *dilations):
        b.require(step > 0, "has the window size or step {0}, which is not positive", step)
    rows = zip(
        strides, paddings_in(b, op.padding, len(extents)), base_dilations, dilations, strict=True
    )
    windows = [Window(stride, *pads, base, dilation) for stride, pads, base, dilation in rows]
    return _reduce_windows(op, op.computation, b, op.reduced, op.init_values, windows, extents)


@lowers(Fft)
def fft(op: Fft, b: Builder) -> Value:
    """Each dimension is transformed by `linalg_ext.fft`, or by products with small matrices."""
    for pair in zip(b.shape(op.operand)[-len(op.lengths) :], op.operand_sizes, strict=True):
        b.equal(*pair)
    return transformed(
        b, op.operand, op.fft_type, op.lengths, op.result_sizes, op.element_type, op.by_butterflies
    )
