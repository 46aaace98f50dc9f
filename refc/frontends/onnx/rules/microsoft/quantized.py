"""Lowers ONNX Runtime's quantized ops."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refc.dialects.core.types import F32, integer_type
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.onnx.folding import constant_of
from refc.frontends.onnx.operands import chosen, scalar
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.rules.activations import leaky_relu, over_rows
from refc.frontends.onnx.rules.pooling import average_pool
from refc.frontends.onnx.rules.quantization import (
    dequantize,
    dynamic_quantize,
    matmul_integer,
    rounded,
    spread,
)
from refc.frontends.onnx.rules.recurrent import lstm

_U8 = integer_type(8, signed=False)


@rule("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None,
    b_zero: Array | None,
    bias: Array | None,
) -> Array:
    sums = matmul_integer(a, b, a_zero, b_zero).to(F32)
    return xp.affine(sums, a_scale.to(F32) * b_scale.to(F32), bias).to(a_scale.dtype)


@rule("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    x: Array, b: Array, b_scale: Array, b_zero: Array | None, bias: Array | None
) -> Array:
    a, a_scale, a_zero = dynamic_quantize(x)
    return matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@rule("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Array, w: Array, r: Array, *others: Any, **options: Any
) -> list[Array]:
    """The weights have a column for each result. The last inputs are their scales and zeros."""

    def project(scales: Array, zeros: Array, y: Array, weight: Array, direction: int) -> Array:
        scale, zero = (xp.select(z, 0, direction) for z in (scales, zeros))
        return dynamic_quantize_matmul(y, weight.swap(), scale, zero, None)

    projections = partial(project, *others[-4:-2]), partial(project, *others[-2:])
    return lstm(x, w.swap(), r.swap(), *others[:-4], projections=projections, **options)


@rule("com.microsoft.QGemm")
def qgemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None,
    scale: Array | None,
    zero: Array | None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    sums = matmul_integer(a.swap() if transA else a, b.swap() if transB else b, a_zero, b_zero)
    sums, factor = xp.affine(sums, None, bias).to(F32), alpha * a_scale * b_scale
    if scale is None or zero is None:
        return sums * factor
    return rounded(sums * (factor / scale), zero, zero.dtype)


# Weights of a few bits


def _unpacked(packed: Array, bits: int, count: Size) -> Array:
    """Returns the first `count` numbers in each row of bytes. The low bits come first."""
    dtype = chosen("bits", bits, {n: integer_type(n, signed=False) for n in (2, 4, 8)})
    if (known := constant_of(packed)) is None:
        numbers = xp.bitcast(packed, dtype)
    else:  # The compiler leaves an expression that outgrows its constants to each call.
        fields = known[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
        numbers = xp.constant(fields.astype(dtype.dtype), dtype)
    rows = numbers.reshape([*packed.shape[:-1], packed.shape[-1] * (8 // bits)])
    return xp.narrow(rows, -1, 0, count)


@rule("com.microsoft.MatMulNBits")
def matmul_n_bits(
    x: Array,
    packed: Array,
    scales: Array,
    zeros: Array | None,
    groups: Array | None,
    bias: Array | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # This allows `x` to be rounded, which never happens here.
) -> Array:
    """Each row of the weight has a scale for each block of its `K` elements, or for each group."""
    blocks = -(-K // block_size)
    scale = scales.reshape([N, blocks]).widened()
    if zeros is not None and zeros.dtype is _U8:
        zeros = _unpacked(zeros.reshape([N, zeros.size // N]), bits, blocks)
    steps = _unpacked(packed.reshape([N, blocks, block_size * bits // 8]), bits, block_size)

    def of_each(z: Array) -> Array:
        z = z.reshape([N, blocks]).to(scale.dtype)
        if groups is None:
            return z.unsqueeze(2)
        numbers = xp.checked_index(xp.resize(groups, [blocks * block_size]), blocks)
        return xp.take(z, numbers.reshape([blocks, block_size]), 1)

    zero = 2 ** (bits - 1) if zeros is None else of_each(zeros)
    weight = ((steps.to(scale.dtype) - zero) * of_each(scale)).to(x.dtype)
    rows = xp.resize(x, [*x.shape[:-1], blocks * block_size])
    y = xp.contract(rows, weight.reshape([N, blocks * block_size]), [-1], [1])
    return xp.affine(y, None, bias).to(x.dtype)


@rule("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    table: Array,
    indices: Array,
    scales: Array,
    zeros: Array | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """Only a table of bytes is packed. An index that is out of range gives zeros."""
    offset = xp.asarray(2 ** (bits - 1) if table.dtype is _U8 else 0, F32)
    if table.dtype is _U8:
        table = _unpacked(table, bits, table.shape[-1] * (8 // bits))
        zeros = None if zeros is None else _unpacked(zeros, bits, scales.shape[-1])
    axis, length = gather_axis % table.rank, table.shape[gather_axis]
    positions = xp.where(indices < 0, indices + length, indices)

    def taken(x: Array) -> Array:
        whole = spread(x, table, quantize_axis, block_size or xp.static(table.shape[quantize_axis]))
        return xp.take(whole.broadcast(table.shape), positions, axis).to(F32)

    steps = xp.take(table, positions, axis).to(F32) - (offset if zeros is None else taken(zeros))
    is_inside = (positions >= 0) & (positions < length)
    is_inside = is_inside.broadcast(steps.shape, range(axis, axis + indices.rank))
    return xp.where(is_inside, steps * taken(scales), 0).to(scales.dtype)


# Float ops between a dequantization and a quantization. Each tensor comes with its scale and zero.


def _between(function: Callable[..., Array], count: int, *operands: Any, **options: Any) -> Array:
    """Applies `function` to `count` quantized tensors, after which come the result's parameters."""
    padded: list[Any] = [*operands, None, None]
    inputs = (dequantize(*padded[3 * n : 3 * n + 3]) for n in range(count))
    scale, zero = padded[3 * count : 3 * count + 2]
    steps = function(*inputs, **options) / scalar(scale)
    return rounded(steps, None if zero is None else scalar(zero), operands[0].dtype)


def _pooled(pool: Callable[..., Array], x: Array, channels_last: int = 0, **window: Any) -> Array:
    return pool(x.move(-1, 1), **window).move(1, -1) if channels_last else pool(x, **window)


_FLOAT_OPS: dict[str, tuple[Callable[..., Array], int]] = {
    "Add": (operator.add, 2),
    "Mul": (operator.mul, 2),
    "Sigmoid": (xp.logistic, 1),
    "LeakyRelu": (lambda x, alpha=0.01: leaky_relu(x, alpha), 1),
    "Softmax": (lambda x, opset, axis=-1: over_rows(xp.softmax, opset, x, axis), 1),
    "AveragePool": (partial(_pooled, average_pool), 1),
    "GlobalAveragePool": (partial(_pooled, lambda x: xp.mean(x, range(2, x.rank), True)), 1),
}
for _op, _how in _FLOAT_OPS.items():
    rule(f"com.microsoft.QLinear{_op}")(partial(_between, *_how))


@rule("com.microsoft.QLinearWhere")
def qlinear_where(condition: Array, *operands: Array) -> Array:
    return _between(partial(xp.where, condition), 2, *operands)


@rule("com.microsoft.QLinearConcat")
def qlinear_concat(scale: Array, zero: Array, *parts: Array, axis: int) -> Array:
    return _between(lambda *xs: xp.concatenate(xs, axis), len(parts) // 3, *parts, scale, zero)
