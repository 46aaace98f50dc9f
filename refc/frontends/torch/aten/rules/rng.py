"""Lowers the random ops. Each has a key of its own, made from the seed of the call."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from refc.dialects.core.types import BOOL, F32, F64, I64, integer_type
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Operand, Size, Sizes
from refc.frontends.torch.aten.registry import RULES, Call, rule

_BYTE = integer_type(8, signed=False)


def _unit_uniform(call: Call, shape: Sizes) -> Array:
    """Draws uniformly from [0, 1), in f64 if the result is f64 and otherwise in f32."""
    return call.generator.uniform(shape, F64 if call.dtype is F64 else F32)


def _require_real(call: Call) -> None:
    if not call.dtype.is_float:
        raise xp.Unsupported(f"is not supported for {call.examples[0].dtype}")


@rule("uniform")
def uniform(call: Call, _: Any, low: Operand, high: Operand) -> Array:
    """As in PyTorch, a number that would round up to `high` becomes `low`."""
    _require_real(call)
    return call.generator.uniform(call.shape, call.dtype, low, high)


rule("rand", "rand_like")(lambda call, _: uniform(call, None, 0, 1))


@rule("prims.uniform")
def prims_uniform(call: Call, _: Any, low: Operand, high: Operand, stride: Any = None) -> Array:
    return uniform(call, None, low, high)


@rule("normal")
def normal(call: Call, mean: Any, std: Any = 1, *_: Any) -> Array:
    if call.dtype.is_complex:
        parts = [call.generator.normal(call.shape, call.dtype.part) * math.sqrt(0.5) for _ in "ri"]
        standard = xp.complex_of(*parts)
    else:
        standard = call.generator.normal(call.shape, call.working)
    return standard * xp.asarray(std, standard.dtype) + xp.asarray(mean, standard.dtype)


rule("randn", "randn_like")(lambda call, _: normal(call, 0))
rule("normal_functional")(lambda call, _, mean, std: normal(call, mean, std))
rule("prims.normal")(lambda call, _, mean, std: normal(call, mean, std))


def _integers(call: Call, *limits: Operand) -> Array:
    return call.generator.uniform(call.shape, I64, *(0, *limits)[-2:])


rule("randint")(lambda call, *arguments: _integers(call, *arguments[:-1]))
rule("randint_like")(lambda call, _, *limits: _integers(call, *limits))


@rule("random.from", "random.to")
def random(call: Call, _: Array, *limits: Operand | None) -> Array:
    if limits[-1] is None:
        raise xp.Unsupported("needs an upper limit")
    return _integers(call, *(x for x in limits if x is not None))


@rule("randperm")
def randperm(call: Call, _: Size) -> Array:
    return xp.sort(call.generator.uniform(call.shape, I64, *I64.limits), 0)[1]


@rule("bernoulli")
def bernoulli(call: Call, x: Array, chance: Operand | None = None) -> Array:
    fractions = _unit_uniform(call, x.shape)
    chances = xp.asarray(x if chance is None else chance, fractions.dtype)
    if not isinstance(chance, float):
        xp.check(xp.all_of((chances >= 0) & (chances <= 1)), "a chance is not between 0 and 1")
    return fractions < chances


@rule("native_dropout")
def dropout(call: Call, x: Array, chance: Operand, train: bool | None) -> tuple[Array, Array]:
    if train is False:
        return x, xp.full(x.shape, True, BOOL)
    fractions = _unit_uniform(call, x.shape)
    dropped = xp.asarray(chance, fractions.dtype)
    is_kept, scale = fractions >= dropped, xp.where(dropped < 1, 1 / (1 - dropped), 0)
    return x.widened() * is_kept.to(call.working) * scale.to(call.working), is_kept


def _unit_exponential(call: Call, shape: Sizes) -> Array:
    """Draws exponentially with rate 1. No result is 0, since programs divide by them."""
    fractions = _unit_uniform(call, shape)
    return xp.maximum(-xp.log1p(-fractions), 2.0 ** -(54 if fractions.dtype is F64 else 25))


@rule("exponential")
def exponential(call: Call, x: Array, rate: Operand) -> Array:
    waits, limits = _unit_exponential(call, x.shape), torch.finfo(call.examples[0].dtype)
    return xp.maximum(waits / xp.asarray(rate, waits.dtype), limits.smallest_normal * limits.eps)


@rule("geometric")
def geometric(call: Call, x: Array, chance: Operand) -> Array:
    waits = _unit_exponential(call, x.shape)
    return xp.floor(waits / -xp.log1p(-xp.asarray(chance, waits.dtype))) + 1


rule("log_normal")(lambda call, _, mean, std: xp.exp(normal(call, mean, std)))


@rule("multinomial")
def multinomial(call: Call, weights: Array, count: Size, replacement: bool) -> Array:
    weights = weights.to(F64 if weights.dtype is F64 else F32)
    are_chances = xp.all_of((weights >= 0) & (weights < math.inf))
    message = "multinomial needs weights that are finite, not negative, and not all zero"
    xp.check(are_chances & xp.all_of(xp.any_of(weights > 0, -1)), message)
    if count == 1 or not replacement:
        # Each category arrives after a wait whose rate is its weight, and the first are drawn.
        speeds = weights / _unit_exponential(call, weights.shape).to(weights.dtype)
        return xp.top_k(speeds, count, -1)[1]
    # A running sum that is added up in blocks may step where a weight is zero, or step back.
    ends = xp.accumulate(xp.MAX, xp.where(weights > 0, xp.accumulate(xp.SUM, weights, -1), 0), -1)
    points = 1 - call.generator.uniform(call.shape, weights.dtype)
    return xp.searchsorted(ends, points * xp.amax(ends, -1, keep=True), after_equals=False)


# Checkpointing draws the same numbers again. The state that it saves for that holds the op's key.


def _drawn(call: Call, key: Array, op: Any, args: Sequence[Any], kwargs: Any) -> Any:
    if op not in RULES:
        raise xp.Unsupported(f"runs {op}, which has no rule")
    call.generator = xp.Generator(key)
    return RULES[op].apply(call, op, args, kwargs)


@rule("higher_order.run_and_save_rng_state")
def run_and_save_rng_state(call: Call, op: Any, *args: Any, **kwargs: Any) -> tuple[Array, Any]:
    key, (state, *results) = call.scope.new_key(), call.examples
    drawn = _drawn(replace(call, examples=results), key, op, args, kwargs)
    return xp.resize(xp.bitcast(key, _BYTE), state.shape), drawn


@rule("higher_order.run_with_rng_state")
def run_with_rng_state(call: Call, state: Array, op: Any, *args: Any, **kwargs: Any) -> Any:
    return _drawn(call, xp.bitcast(xp.narrow(state, 0, 0, 8), I64), op, args, kwargs)
