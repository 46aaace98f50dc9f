"""Lowers `scaled_dot_product_attention` to two matmuls around a softmax, which refc fuses."""

import math
from typing import Any

from refc.dialects.core.types import BOOL
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Operand, Size
from refc.frontends.torch.aten.registry import Call, rule


def _scale(query: Array, scale: Operand | None) -> Array:
    dtype, depth = xp.working_type(query.dtype), query.shape[-1]
    if scale is None and isinstance(depth, xp.Symbolic):
        return xp.rsqrt(xp.asarray(depth, dtype))
    return xp.asarray(1 / math.sqrt(depth or 1) if scale is None else scale, dtype)


def _grouped(x: Array, query: Array, key: Array) -> Array:
    """Splits the heads into two axes, where several query heads share a key head (GQA)."""
    heads, shared = query.shape[1], key.shape[1]
    if heads == shared or x.rank < 3:
        return x
    sizes = (1, 1) if x.shape[-3] == 1 else (shared, heads // shared)
    return x.reshape(xp.replaced(x.shape, -3, *sizes))


def _for_each_head(x: Array, query: Array) -> Array:
    return x.broadcast([*query.shape[:-2], *x.shape[2:]], [0, 1, query.rank - 2, query.rank - 1])


def _row_products(x: Array, shared: Array) -> Array:
    return xp.contract(x, _for_each_head(shared, x), [-1], [-1], x.rank - 2)


def _causal_mask(rows: Size, columns: Size) -> Array:
    return xp.iota([rows, columns], 0) >= xp.iota([rows, columns], 1)


def _scores(
    query: Array, key: Array, is_causal: bool, mask: Array | None, scale: Operand | None
) -> Array:
    scores = _row_products(query, key) * _scale(query, scale)
    if is_causal:
        scores = xp.where(_causal_mask(*scores.shape[-2:]), scores, -math.inf)
    if mask is not None and mask.dtype is BOOL:
        return xp.where(mask, scores, -math.inf)
    return scores if mask is None else scores + mask.to(scores.dtype)


def attend(
    query: Array, key: Array, value: Array, is_causal: bool, mask: Array | None, scale: Any
) -> tuple[Array, Array]:
    """Returns the result and each row's log-sum-exp. A row with no key gives zeros."""
    batch, heads, rows, depth = query.shape
    is_for_all_heads = mask is None or mask.rank < 3 or mask.shape[-3] == 1
    if rows == 1 and heads != key.shape[1] and is_for_all_heads and not is_causal:
        # The heads that share keys become rows, so that a step of decoding reads its cache once.
        query = query.reshape([batch, key.shape[1], heads // key.shape[1], depth])
    mask = None if mask is None else _grouped(mask, query, key)
    query = _grouped(query, query, key)
    scores = _scores(query, key, is_causal, mask, scale)
    peak = xp.amax(scores, -1, keep=True)
    weights = xp.exp(scores - peak)
    total = xp.total(weights, -1, keep=True)
    result = xp.matmul((weights / total).to(value.dtype), _for_each_head(value, query))
    log_sum_exp = peak + xp.log(total)
    if mask is not None:
        is_open = mask if mask.dtype is BOOL else mask.ne(-math.inf)
        is_open = is_open & _causal_mask(*scores.shape[-2:]) if is_causal else is_open
        has_key = xp.any_of(is_open, -1, keep=True)
        result, log_sum_exp = xp.where(has_key, result, 0), xp.where(has_key, log_sum_exp, 0)
    shape = batch, heads, rows
    return result.to(value.dtype).reshape([*shape, value.shape[3]]), log_sum_exp.reshape(shape)


def _require_no_dropout(chance: float) -> None:
    if chance:
        raise xp.Unsupported("is not supported with dropout")


@rule("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Array,
    key: Array,
    value: Array,
    dropout: float,
    is_causal: bool,
    attn_mask: Array | None = None,
    scale: Any = None,
) -> tuple[Array, Array]:
    _require_no_dropout(dropout)
    return attend(query, key, value, is_causal, attn_mask, scale)


@rule("_scaled_dot_product_efficient_attention")
def efficient_attention(
    call: Call,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    keeps_totals: bool,
    dropout: float,
    is_causal: bool,
    scale: Any = None,
) -> list[Array]:
    _require_no_dropout(dropout)
    result, totals = attend(query, key, value, is_causal, mask, scale)
    # The last results hold the state of the dropout.
    _, unused, *state = call.zeros()
    return [result, xp.resize(totals, unused.shape, math.inf) if keeps_totals else unused, *state]


@rule("_scaled_dot_product_flash_attention.default")
def cuda_flash_attention(
    call: Call,
    query: Array,
    key: Array,
    value: Array,
    dropout: float,
    is_causal: bool,
    _: bool,
    scale: Any,
) -> list[Any]:
    _require_no_dropout(dropout)
    if is_causal and query.shape[2] != key.shape[2]:
        raise xp.Unsupported("is not supported when it is causal and its two lengths differ")
    return [*attend(query, key, value, is_causal, None, scale), *call.zeros()[2:]]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    gradient: Array,
    query: Array,
    key: Array,
    value: Array,
    result: Array,
    totals: Array,
    dropout: float,
    is_causal: bool,
    attn_mask: Array | None = None,
    scale: Any = None,
) -> list[Array]:
    """Recomputes the softmax, so that the forward pass need not give its log-sum-exp."""
    _require_no_dropout(dropout)
    mask = None if attn_mask is None else _grouped(attn_mask, query, key)
    gradient, result, query = (_grouped(x, query, key) for x in (gradient, result, query))
    scores = _scores(query, key, is_causal, mask, scale)
    weights = xp.where(scores.eq(-math.inf), 0, xp.softmax(scores, -1))
    d_total = xp.total(gradient.widened() * result.widened(), -1, keep=True)
    d_scores = weights * (_row_products(gradient, value) - d_total)
    d_products = (d_scores * _scale(query, scale)).to(query.dtype)
    rows = range(2, query.rank - 1)
    return [
        xp.matmul(d_products, _for_each_head(key, query)),
        xp.contract(d_products, query, rows, rows, 2),
        xp.contract(weights.to(value.dtype), gradient, rows, rows, 2),
    ]
