"""Lowers softmax and the normalizations of inference. PyTorch decomposes the others."""

from typing import Any

import numpy as np

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Sizes
from refc.frontends.torch.aten.registry import Call, rule

rule("_softmax")(lambda x, dim, _: xp.softmax(x.widened(), dim))
rule("_log_softmax")(lambda x, dim, _: xp.log_softmax(x.widened(), dim))


@rule("_safe_softmax")
def safe_softmax(call: Call, x: Array, dim: int, _: Any) -> Array:
    """A row that is all -inf gives zeros."""
    x = x.to(call.dtype).widened()
    return xp.where(xp.amax(x, dim, keep=True).eq(-np.inf), 0, xp.softmax(x, dim))


@rule("native_layer_norm")
def layer_norm(
    x: Array, shape: Sizes, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    y, mean, scale = xp.standardize(x, range(x.rank - len(shape), x.rank), eps)
    return xp.affine(y, weight, bias), mean, scale


@rule("_native_batch_norm_legit_no_training.default")
def batch_norm(
    call: Call,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    _momentum: float,
    eps: float,
) -> list[Array]:
    """As in eager mode, each channel gets one scale and one shift, which constants fold into."""
    x = x.widened()
    mean, inverse = mean.to(x.dtype), 1 / xp.sqrt(variance.to(x.dtype) + eps)
    scale = xp.affine(inverse, weight, None)
    shift = xp.affine(-mean, scale, bias)
    y = xp.affine(x, scale.broadcast(x.shape, [1]), shift.broadcast(x.shape, [1]))
    # On a CPU the saved statistics are empty.
    return [y, *(call.zeros()[1:] if call.examples[1].is_cpu else (mean, inverse))]


@rule("_fused_rms_norm.default")
def rms_norm(
    x: Array, shape: Sizes, weight: Array | None, eps: float | None
) -> tuple[Array, Array]:
    least = float(np.finfo(xp.working_type(x.dtype).dtype).eps) if eps is None else eps
    y, scale = xp.rms_normalize(x, range(x.rank - len(shape), x.rank), least)
    return xp.affine(y, weight, None), scale


@rule("_weight_norm_interface_backward")
def weight_norm_backward(
    gradient: Array, v: Array, g: Array, norms: Array, dim: int
) -> list[Array]:
    """Differentiates g * v / norms, where each norm is over all dimensions but `dim`."""
    gradient, v, g, norms = (x.widened() for x in (gradient, v, g, norms))
    d_g = xp.total(gradient * v, [d for d in range(v.rank) if d != dim % v.rank], keep=True) / norms
    return [g / norms * (gradient - v * d_g / norms), d_g]
