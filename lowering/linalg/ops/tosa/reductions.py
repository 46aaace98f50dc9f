"""This module lowers TOSA's reductions, contractions and Fourier transforms."""

from collections.abc import Callable, Sequence
from functools import partial

from refc.dialects.core.constraints import replaced, with_dim, without
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32, complex_type, element_of, type_of, working_type
from refc.dialects.core.windows import Window
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Scalar,
    apply,
    complex_of,
    constant,
    select,
)
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.attributes import ConvLayout
from refc.dialects.tosa import contraction, reduction
from refc.lowering.linalg.builder import Builder, Sizes, lowers
from refc.lowering.linalg.builder.fourier import transformed
from refc.lowering.linalg.builder.windows import convolved, in_window, window_positions
from refc.lowering.linalg.ops.tosa.common import centred, single


def _fold_axis(
    op: reduction.Reduce | reduction.ArgMax,
    b: Builder,
    initial: Sequence[Scalar],
    step: Callable[[list[Scalar], Scalar, Index], list[Scalar]],
) -> Sequence[Value]:
    """Folds the axis away. `step` takes the totals, an element and its position."""
    sizes, axis = b.shape(op.input), op.axis

    def at(held: list[Scalar], i: Indices, k: Indices) -> list[Scalar]:
        return step(held, b.extract(op.input, with_dim(i, axis, k[0])), k[0])

    return b.fold(without(sizes, axis), [sizes[axis]], initial, at)


@lowers(reduction.Reduce)
def reduce(op: reduction.Reduce, b: Builder) -> Value:
    """result[i, 0, j] = input[i, k, j], combined over all k."""
    type = op.working_type
    combine: Callable[[Scalar, Scalar], Scalar]
    if isinstance(op, reduction.ReduceExtreme):
        combine, start = partial(op.extreme_formula, op.is_max), op.start(op.is_max)
    else:
        combine, start = partial(apply, op.primitive), op.ufunc.identity
    [total] = _fold_axis(
        op, b, [constant(start, type)], lambda held, x, _: [combine(held[0], x.to(type))]
    )
    sizes = replaced(b.shape(op.input), op.axis, ONE)
    return b.reshape(b.convert(total, op.element_type), sizes)


@lowers(reduction.ArgMax)
def argmax(op: reduction.ArgMax, b: Builder) -> Value:
    """result[i, j] = the first k at which input[i, k, j] is greatest."""
    type = working_type(element_of(op.input))
    b.require(b.shape(op.input)[op.axis] > 0, "has an empty axis")

    def step(held: list[Scalar], x: Scalar, k: Index) -> list[Scalar]:
        (best, position), x = held, x.to(type)
        wins = x > best
        if type.is_float:
            wins |= (x.eq(x) & best.ne(best)) if op.ignores_nan else (x.ne(x) & best.eq(best))
        return [select(wins, x, best), select(wins, k.to(position.type), position)]

    initial = [constant(op.start(is_max=True), type), constant(0, op.element_type)]
    return _fold_axis(op, b, initial, step)[1]


@lowers(contraction.MatMul)
def matmul(op: contraction.MatMul, b: Builder) -> Value:
    """result[n, i, j] = the sum over k of (a[n, i, k] - a_zp) * (b[n, k, j] - b_zp)."""
    type = op.working_type
    factors = centred(b, op.a, op.a_zp, type), centred(b, op.b, op.b_zp, type)
    return b.convert(b.contract(factors, [(0, 1, 3), (0, 3, 2)], 3, type), op.element_type)


def positions(b: Builder, image: Value, windows: Sequence[Window], extents: Indices) -> Sizes:
    """Returns the batch size, and how many windows fit in each dimension of the image."""
    batch, *sizes, _ = b.shape(image)
    return [batch, *map(window_positions, windows, sizes, extents)]


def pixel(
    b: Builder, image: Value, windows: Sequence[Window], i: Indices, k: Indices, fill: Scalar
) -> Scalar:
    """Returns element `k` of window `i`, which begins with the batch and ends with the channel."""
    return in_window(b, image, [Window(), *windows, Window()], i, [ZERO, *k, ZERO], fill)


def _with_bias(op: contraction.Convolving, b: Builder, total: Value) -> Value:
    [count], filters = b.shape(op.bias), b.shape(total)[-1]
    b.require(count.eq(1) | count.eq(filters), "has {0} biases for {1} channels", count, filters)

    def element(*index: Index) -> Scalar:
        x = b.extract(total, index)
        if count is ONE:
            return (x + single(b, op.bias).to(x.type)).to(op.element_type)
        bias = b.extract(op.bias, [select(count.eq(1), 0, index[-1])])
        return (x + bias.to(x.type)).to(op.element_type)

    return b.tabulate(b.shape(total), element)


def _factors(op: contraction.Convolving, b: Builder) -> tuple[Value, Value, Scalar]:
    """Returns the image and the weights less their zero points, and a zero for their sums."""
    type = op.working_type
    image = centred(b, op.input, op.input_zp, type)
    return image, centred(b, op.weight, op.weight_zp, type), constant(0, type)


def _convolve(
    op: contraction.Convolving, b: Builder, windows: Sequence[Window], mirrored: Sequence[int] = ()
) -> Value:
    image, weight, _ = _factors(op, b)
    channels_last = 0, op.spatial + 1, *range(1, op.spatial + 1)
    layout = ConvLayout(channels_last, channels_last, channels_last)
    return _with_bias(op, b, convolved(b, image, weight, layout, windows, mirrored))


@lowers(contraction.Convolving)
def convolution(op: contraction.Convolving, b: Builder) -> Value:
    """result[n, i, f] = bias[f] + the sum over k and c of (window i)[k, c] * weight[f, k, c]."""
    return _convolve(op, b, op.windows)


@lowers(contraction.TransposeConv2D)
def transposed_convolution(op: contraction.TransposeConv2D, b: Builder) -> Value:
    """The image, dilated by the stride, is convolved with the mirrored weights."""
    for size in b.shape(op.input)[1:3]:
        b.require(size > 0, "has an empty image")
    rows = zip(b.shape(op.weight)[1:3], op.out_pad[::2], op.out_pad[1::2], op.stride, strict=True)
    windows = [Window(1, n - 1 + low, n - 1 + high, step, 1) for n, low, high, step in rows]
    return _convolve(op, b, windows, mirrored=(0, 1))


@lowers(contraction.DepthwiseConv2D)
def depthwise_convolution(op: contraction.DepthwiseConv2D, b: Builder) -> Value:
    """total[n, i, c, m] = the sum over k of (window i)[k, c] * weight[k, c, m]. c and m merge."""
    (image, weight, zero), windows = _factors(op, b), op.windows
    *extents, channels, copies = b.shape(weight)
    channels, sizes = b.equal(channels, b.shape(image)[-1]), positions(b, image, windows, extents)

    def term(i: Indices, k: Indices) -> Scalar:
        x = pixel(b, image, windows, i[:4], k, zero)
        return x * b.extract(weight, [*k, *i[3:]]).to(zero.type)

    total = b.sum([*sizes, channels, copies], extents, zero.type, term)
    return _with_bias(op, b, b.reshape(total, [*sizes, channels * copies]))


def _transformed(
    op: contraction.Transforming, b: Builder, signal: Value, fft_type: str
) -> list[Value]:
    height, width = lengths = type_of(signal).static_shape[-2:]
    kept = height, width // 2 + 1 if fft_type == "RFFT" else width
    spectrum = transformed(b, signal, fft_type, lengths, kept, complex_type(F32), op.by_butterflies)
    return [b.map(spectrum, lambda z: z.real), b.map(spectrum, lambda z: z.imag)]


@lowers(contraction.Fft2D)
def fft2d(op: contraction.Fft2D, b: Builder) -> Sequence[Value]:
    """The inverse is the same transform, with the two parts swapped before and after."""
    order = -1 if op.inverse else 1
    parts, sizes = list(op.operands)[::order], b.common_shape(*op.operands)
    signal = b.tabulate(sizes, lambda *index: complex_of(*(b.extract(x, index) for x in parts)))
    return _transformed(op, b, signal, "FFT")[::order]


@lowers(contraction.Rfft2D)
def rfft2d(op: contraction.Rfft2D, b: Builder) -> Sequence[Value]:
    """The results are the half of the spectrum that is not redundant."""
    return _transformed(op, b, op.input_real, "RFFT")
