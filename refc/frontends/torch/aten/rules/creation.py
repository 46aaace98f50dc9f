"""Lowers the ops that make tensors from numbers, and numbers from tensors."""

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from refc.dialects.core.types import BOOL, F64, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Operand, Size
from refc.frontends.torch.aten.registry import Call, rule


@rule("full", "full_like", "fill", "prims.fill", "prims.full", "prims.full_like")
def full(call: Call, _: Any, value: Operand) -> Array:
    return xp.full(call.shape, value, call.dtype)


rule("new_full")(lambda call, _, shape, value: full(call, shape, value))
rule("scalar_tensor", "prims.scalar_tensor")(lambda call, value: full(call, (), value))
rule("ones", "ones_like", "new_ones")(lambda call, *_: full(call, (), 1))


@rule("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")
@rule("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
@rule("prims.empty", "prims.empty_strided", "prims.empty_permuted")
def zeros(call: Call, *_: Any) -> Array:
    return full(call, (), 0)


@rule("arange.start_step", "arange.start")
def arange(call: Call, start: Any, _: Any, step: Any = 1) -> Array:
    """Computes start + i * step, in f64 unless both numbers or the result are integers."""
    is_whole = all(isinstance(x, int | xp.Symbolic) for x in (start, step))
    dtype = I64 if is_whole or call.dtype.is_integer else F64
    return xp.iota(call.shape, 0, dtype) * xp.asarray(step, dtype) + xp.asarray(start, dtype)


rule("arange.default")(lambda call, _: xp.iota(call.shape))
rule("prims.iota")(lambda call, _, start, step: arange(call, start, None, step))


@rule("linspace")
def linspace(call: Call, start: Operand, end: Operand, steps: Size) -> Array:
    """Counts each half from its own end, so that both are exact. Integer ends are truncated."""
    dtype = F64 if call.dtype.is_integer else call.working
    first, last = (xp.asarray(x, call.dtype).to(dtype) for x in (start, end))
    indices, step = xp.iota([steps]), (last - first) / xp.max_size(steps - 1, 1)
    from_end = last - step * (steps - 1 - indices).to(dtype)
    return xp.where(
        indices < xp.max_size(steps // 2, 1), first + step * indices.to(dtype), from_end
    )


@rule("_local_scalar_dense", "prims.item")
def item(x: Array) -> Size | Array:
    if x.dtype.is_complex:
        raise xp.Unsupported("is not supported for complex numbers")
    scalar = x.reshape(())
    return xp.as_size(scalar) if x.dtype.is_integer else scalar.to(BOOL if x.dtype is BOOL else F64)


def _triangle_indices(is_lower: bool, call: Call, rows: Size, columns: Size, offset: Size) -> Array:
    above = xp.diagonal_offsets([rows, columns])
    indices = xp.flatnonzero(above <= offset if is_lower else above >= offset, call.shape[1])
    return xp.stack(xp.unravel(indices, above.shape), 0)


rule("tril_indices")(lambda call, *sizes: _triangle_indices(True, call, *sizes))
rule("triu_indices")(lambda call, *sizes: _triangle_indices(False, call, *sizes))


def _cosine_window(weights: Sequence[float], call: Call, _: Size, periodic: bool = True) -> Array:
    [length] = call.shape
    period = xp.asarray(length if periodic else length - 1, call.working)
    angle = xp.iota([length], 0, call.working) * math.tau / period
    terms = (xp.cos(angle * n) * weight for n, weight in enumerate(weights))
    return xp.where(xp.asarray(length, I64) > 1, reduce(operator.add, terms), 1)


@rule("hamming_window")
def hamming_window(
    call: Call, length: Size, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Array:
    return _cosine_window([alpha, -beta], call, length, periodic)


rule("hann_window")(partial(_cosine_window, [0.5, -0.5]))
rule("blackman_window")(partial(_cosine_window, [0.42, -0.5, 0.08]))
