"""Lowers quantization, and the products of quantized tensors, whose sums are exact in i32."""

from typing import Any

from refc.dialects.core.types import F32, I32, ElementType, integer_type
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.operands import is_zero, scalar
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.rules.casts import converted
from refc.frontends.onnx.rules.convolution import windows_of, with_bias
from refc.frontends.onnx.tensors import element_type

_I8, _U8 = integer_type(8), integer_type(8, signed=False)


def spread(parameter: Array, x: Array, axis: int = 1, block_size: int = 0) -> Array:
    """Lines up the scale or the zero point of the tensor, its slices or its blocks with `x`."""
    if parameter.size == 1:
        return scalar(parameter)
    if not block_size:
        return parameter.broadcast(x.shape, [axis % x.rank])
    blocks = parameter.shape[axis]
    copies = parameter.unsqueeze(axis % x.rank + 1)
    copies = copies.broadcast(xp.replaced(parameter.shape, axis, blocks, block_size))
    whole = copies.reshape(xp.replaced(parameter.shape, axis, blocks * block_size))
    return xp.narrow(whole, axis, 0, x.shape[axis])


def rounded(steps: Array, zero: Array | None, dtype: ElementType, saturate: int = 1) -> Array:
    """Quantizes a number of steps. Converting to an integer saturates."""
    steps = steps.widened() if dtype.is_float else xp.rint(steps.widened())
    steps = steps if zero is None or is_zero(zero) else steps + zero.to(steps.dtype)
    return converted(steps, dtype, saturate) if dtype.is_float else steps.to(dtype)


@rule("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero: Array | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = element_type(output_dtype) if output_dtype else _U8 if zero is None else zero.dtype
    usual = scale.dtype if scale.dtype.is_float and scale.dtype.bits > 8 else F32
    divides_in = element_type(precision) if precision else usual
    steps = x.to(divides_in) / spread(scale.to(divides_in), x, axis, block_size)
    offset = None if zero is None or is_zero(zero) else spread(zero, x, axis, block_size)
    return rounded(steps, offset, dtype, saturate)


@rule("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Array,
    scale: Array,
    zero: Array | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    steps = x.to(F32)
    if zero is not None and not is_zero(zero):
        steps -= spread(zero.to(F32), x, axis, block_size)
    return (steps * spread(scale.to(F32), x, axis, block_size)).to(dtype)


@rule("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> list[Array]:
    """The range always holds 0. If it holds nothing else, the scale is 1, as in ONNX Runtime."""
    least, greatest = xp.minimum(xp.amin(x), 0), xp.maximum(xp.amax(x), 0)
    scale = xp.where(least.eq(greatest), 1, (greatest - least) / 255)
    zero = rounded(-least / scale, None, _U8)
    return [rounded(x / scale, zero, _U8), scale, zero]


def _signed(x: Array, zero: Array | None) -> tuple[Array, Array]:
    """Moves bytes and their zero point to i8, which processors multiply fastest."""
    zero = xp.asarray(0, I32) if zero is None else zero.to(I32)
    return ((x.to(I32) - 128).to(_I8), zero - 128) if x.dtype is _U8 else (x, zero)


def _by_row(parameter: Array) -> Array:
    """A vector of parameters for the left operand of a matmul has one for each row."""
    if parameter.size == 1:
        return scalar(parameter)
    return parameter.unsqueeze(1) if parameter.rank == 1 else parameter


def _by_column(parameter: Array) -> Array:
    return scalar(parameter) if parameter.size == 1 else parameter


@rule("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    """Multiplies out (a - a_zero) @ (b - b_zero), so that the large product is one of bytes."""
    if a.rank == 1:
        return matmul_integer(a.unsqueeze(0), b, a_zero, b_zero).squeeze(-min(b.rank, 2))
    if b.rank == 1:
        return matmul_integer(a, b.unsqueeze(1), a_zero, b_zero).squeeze(-1)
    (a, a_zero), (b, b_zero) = _signed(a, a_zero), _signed(b, b_zero)
    y = xp.matmul(a, b, I32)
    if not is_zero(a_zero):
        y -= _by_row(a_zero) * xp.total(b.to(I32), -2, keep=True)
    if not is_zero(b_zero):
        row_sums = xp.total(a.to(I32), -1, keep=True) - _by_row(a_zero) * a.shape[-1]
        y -= row_sums * _by_column(b_zero)
    return y


@rule("ConvInteger")
def conv_integer(
    x: Array, w: Array, x_zero: Array | None, w_zero: Array | None, *, group: int, **window: Any
) -> Array:
    """Multiplies out the zero points as `matmul_integer` does. The padding holds the zero point."""
    windows = windows_of(x.shape[2:], w.shape[2:], **window)
    (x, x_zero), (w, w_zero) = _signed(x, x_zero), _signed(w, w_zero)
    if not is_zero(x_zero := scalar(x_zero)):
        x = xp.pad(x, [each.low for each in windows], [each.high for each in windows], x_zero)
        windows = [each._replace(low=0, high=0) for each in windows]
    y = xp.convolve(x, w, windows, group, dtype=I32)
    if not is_zero(w_zero):
        grouped = x.reshape(xp.replaced(x.shape, 1, group, w.shape[1]))
        sums = xp.pool(xp.SUM, xp.total(grouped.to(I32), 2), windows)
        y -= spread(sums, y, 1, xp.static(w.shape[0]) // group) * spread(w_zero, y)
    filter_sums = xp.total(w.to(I32) - spread(w_zero, w, 0), range(1, w.rank))
    return y if is_zero(x_zero) else with_bias(y, -x_zero * filter_sums)


@rule("QLinearMatMul")
def qlinear_matmul(*operands: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    if a.dtype.is_float or b.dtype.is_float:
        left, right = a.to(F32) - _by_row(a_zero.to(F32)), b.to(F32) - _by_column(b_zero.to(F32))
        sums = xp.matmul(left, right)
    else:
        sums = matmul_integer(a, b, a_zero, b_zero).to(F32)
    factor = _by_row(a_scale.to(F32)) * _by_column(b_scale.to(F32)) / _by_row(scale.to(F32))
    return rounded(sums * factor, _by_row(zero), zero.dtype)


@rule("QLinearConv")
def qlinear_conv(*operands: Array, **window: Any) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    sums = with_bias(conv_integer(x, w, x_zero, w_zero, **window), bias[0] if bias else None)
    factor = spread(scalar(x_scale) * w_scale / scalar(scale), sums)
    return rounded(sums.to(F32) * factor, scalar(zero), zero.dtype)
