"""Lowers ONNX Runtime's fusions of simpler ops, which the compiler then fuses in its own way."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.rules.activations import named
from refc.frontends.onnx.rules.convolution import conv
from refc.frontends.onnx.rules.matmul import gemm, scaled


def _gelu(approximate: str, x: Array, bias: Array | None) -> Array:
    return xp.gelu(xp.affine(x.widened(), None, bias), approximate).to(x.dtype)


rule("com.microsoft.Gelu", "com.microsoft.BiasGelu")(partial(_gelu, "none"))
rule("com.microsoft.FastGelu")(partial(_gelu, "tanh"))
rule("com.microsoft.BiasAdd")(lambda x, bias, skip: x + bias + skip)


@rule("com.microsoft.QuickGelu")
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return (x.widened() * xp.logistic(alpha * x.widened())).to(x.dtype)


@rule("com.microsoft.BiasSplitGelu")
def bias_split_gelu(x: Array, bias: Array) -> Array:
    y, half = xp.affine(x.widened(), None, bias), x.shape[-1] // 2
    return (xp.narrow(y, -1, 0, half) * xp.gelu(xp.narrow(y, -1, half, half))).to(x.dtype)


def _skip_sum(x: Array, skip: Array, bias: Array | None) -> Array:
    return xp.affine(x.widened(), None, bias) + skip.widened()


@rule("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None,
    bias: Array | None,
    *,
    epsilon: float = 1e-12,
) -> list[Array]:
    y, mean, inverse = xp.standardize(total := _skip_sum(x, skip, bias), -1, epsilon)
    return [xp.affine(y, scale, shift).to(x.dtype), mean, inverse, total.to(x.dtype)]


@rule("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Array, skip: Array, scale: Array, bias: Array | None, *, epsilon: float = 1e-12
) -> list[Array]:
    y, inverse = xp.rms_normalize(total := _skip_sum(x, skip, bias), -1, epsilon)
    mean = xp.full(inverse.shape, 0, inverse.dtype)
    return [xp.affine(y, scale, None).to(x.dtype), mean, inverse, total.to(x.dtype)]


@rule("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, has_rows_first: int, is_transposed: int) -> Array:
        x = x.move(0, -2) if has_rows_first else x
        return x.swap() if is_transposed and x.rank > 1 else x

    product = xp.matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return scaled(product, alpha).to(a.dtype)


def _activated(x: Array, name: str, parameters: Sequence[float | None]) -> Array:
    given = iter([number for number in parameters if number is not None])
    return named(name, given, given)(x.widened()).to(x.dtype) if name else x


@rule("com.microsoft.FusedGemm")
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None,
    *,
    activation: str = "",
    activation_alpha: float | None,
    activation_beta: float | None,
    **attributes: Any,
) -> Array:
    return _activated(gemm(a, b, c, **attributes), activation, [activation_alpha, activation_beta])


@rule("com.microsoft.FusedConv")
def fused_conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    residual: Array | None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Array:
    y = conv(x, weight, bias, **attributes)
    return _activated(y if residual is None else y + residual, activation, activation_params)
