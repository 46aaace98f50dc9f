"""Lowers the random ops. A node with a seed draws the same numbers each time that it runs."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from refc.dialects.core.types import BOOL, I64, ElementType
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.onnx.operands import is_zero, scalar
from refc.frontends.onnx.registry import Node, rule
from refc.frontends.onnx.tensors import element_type


def _generator(seed: float | None) -> xp.Generator:
    if seed is None:
        return xp.Generator(xp.fresh_key())
    return xp.Generator(xp.asarray(int(np.float64(seed).view(np.int64)), I64))


def _normal(
    shape: Sequence[Size], dtype: ElementType, mean: float, scale: float, seed: float | None = None
) -> Array:
    return (_generator(seed).normal(shape, xp.working_type(dtype)) * scale + mean).to(dtype)


def _uniform(
    shape: Sequence[Size], dtype: ElementType, low: float, high: float, seed: float | None = None
) -> Array:
    return _generator(seed).uniform(shape, dtype, low, high)


def _like(draw: Callable[..., Array], x: Array, *, dtype: int | None, **how: float) -> Array:
    return draw(x.shape, element_type(dtype) if dtype else x.dtype, **how)


rule("RandomNormal")(lambda *, shape, dtype, **how: _normal(shape, element_type(dtype), **how))
rule("RandomUniform")(lambda *, shape, dtype, **how: _uniform(shape, element_type(dtype), **how))
rule("RandomNormalLike")(partial(_like, _normal))
rule("RandomUniformLike")(partial(_like, _uniform))


@rule("Bernoulli")
def bernoulli(x: Array, *, dtype: int | None, seed: float | None) -> Array:
    is_one = _uniform(x.shape, xp.working_type(x.dtype), 0, 1, seed) < x.widened()
    return is_one.to(element_type(dtype) if dtype else x.dtype)


@rule("Multinomial")
def multinomial(logits: Array, *, dtype: int, sample_size: int, seed: float | None) -> Array:
    """Draws by inverting the cumulative distribution."""
    ends = xp.accumulate(xp.SUM, xp.softmax(logits.widened(), 1), 1)
    draws = _uniform([logits.shape[0], sample_size], ends.dtype, 0, 1, seed)
    classes = xp.searchsorted(ends, draws * xp.amax(ends, 1, keep=True), after_equals=True)
    return xp.minimum(classes, logits.shape[1] - 1).to(element_type(dtype))


@rule("Dropout")
def dropout(
    node: Node, x: Array, ratio: Array | None, is_training: Array | None, *, seed: int | None
) -> list[Array]:
    if is_training is None or is_zero(is_training):
        return [x, xp.full(x.shape, 1, x.dtype if node.opset < 10 else BOOL)]
    wide = x.widened()
    given = xp.asarray(0.5 if ratio is None else scalar(ratio), wide.dtype)
    chance = xp.where(scalar(is_training), given, 0)
    is_kept = _uniform(x.shape, wide.dtype, 0, 1, seed) >= chance
    return [xp.where(is_kept, wide / (1 - chance), 0).to(x.dtype), is_kept]
