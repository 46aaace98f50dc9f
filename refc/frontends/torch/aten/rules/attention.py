"""Lowers `scaled_dot_product_attention` to two matmuls around a softmax, which refc fuses."""

import math
from typing import Any

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, attention
from refc.frontends.torch.aten.registry import Call, rule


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
    return attention.attend(query, key, value, is_causal, attn_mask, scale)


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
    result, totals = attention.attend(query, key, value, is_causal, mask, scale)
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
    return [*attention.attend(query, key, value, is_causal, None, scale), *call.zeros()[2:]]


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
    mask = None if attn_mask is None else attention.grouped(attn_mask, query, key)
    gradient, result, query = (attention.grouped(x, query, key) for x in (gradient, result, query))
    scores = attention.scores_of(query, key, is_causal, mask, scale)
    weights = xp.where(scores.eq(-math.inf), 0, xp.softmax(scores, -1))
    d_total = xp.total(gradient.widened() * result.widened(), -1, keep=True)
    d_scores = weights * (attention.row_products(gradient, value) - d_total)
    d_products = (d_scores * attention.scale_of(query, scale)).to(query.dtype)
    rows = range(2, query.rank - 1)
    return [
        xp.matmul(d_products, attention.for_each_head(key, query)),
        xp.contract(d_products, query, rows, rows, 2),
        xp.contract(weights.to(value.dtype), gradient, rows, rows, 2),
    ]
