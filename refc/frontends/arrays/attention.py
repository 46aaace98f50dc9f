"""This module writes attention as two matmuls around a softmax, which the compiler fuses.

Queries, keys and values are [batch, head, position, feature].
"""

import math

from refc.dialects.core.types import BOOL
from refc.frontends.arrays.contractions import contract, matmul
from refc.frontends.arrays.core import Array, Operand, asarray, iota, where, working_type
from refc.frontends.arrays.functions import exp, log, rsqrt, tanh
from refc.frontends.arrays.reductions import amax, any_of, total
from refc.frontends.arrays.sizes import Size, Symbolic, replaced


def scale_of(query: Array, scale: Operand | None) -> Array:
    dtype, depth = working_type(query.dtype), query.shape[-1]
    if scale is None and isinstance(depth, Symbolic):
        return rsqrt(asarray(depth, dtype))
    return asarray(1 / math.sqrt(depth or 1) if scale is None else scale, dtype)


def grouped(x: Array, query: Array, key: Array) -> Array:
    """Splits the heads into two axes, where several query heads share a key head (GQA)."""
    heads, shared = query.shape[1], key.shape[1]
    if heads == shared or x.rank < 3:
        return x
    sizes = (1, 1) if x.shape[-3] == 1 else (shared, heads // shared)
    return x.reshape(replaced(x.shape, -3, *sizes))


def for_each_head(x: Array, query: Array) -> Array:
    return x.broadcast([*query.shape[:-2], *x.shape[2:]], [0, 1, query.rank - 2, query.rank - 1])


def row_products(x: Array, shared: Array) -> Array:
    return contract(x, for_each_head(shared, x), [-1], [-1], x.rank - 2)


def _causal_mask(rows: Size, columns: Size) -> Array:
    return iota([rows, columns], 0) >= iota([rows, columns], 1)


def scores_of(
    query: Array,
    key: Array,
    is_causal: bool,
    mask: Array | None,
    scale: Operand | None,
    cap: float = 0,
) -> Array:
    scores = row_products(query, key) * scale_of(query, scale)
    scores = tanh(scores / cap) * cap if cap else scores
    if is_causal:
        scores = where(_causal_mask(*scores.shape[-2:]), scores, -math.inf)
    if mask is not None and mask.dtype is BOOL:
        return where(mask, scores, -math.inf)
    return scores if mask is None else scores + mask.to(scores.dtype)


def attend(
    query: Array,
    key: Array,
    value: Array,
    is_causal: bool,
    mask: Array | None,
    scale: Operand | None,
    cap: float = 0,
) -> tuple[Array, Array]:
    """Returns the result and each row's log-sum-e A row with no key gives zeros.

    A boolean mask says which keys a row sees, and any other is added to the scores. With a `cap`,
    the scores are squashed to lie within it before they are masked.
    """
    batch, heads, rows, depth = query.shape
    is_for_all_heads = mask is None or mask.rank < 3 or mask.shape[-3] == 1
    if rows == 1 and heads != key.shape[1] and is_for_all_heads and not is_causal:
        # The heads that share keys become rows, so that a step of decoding reads its cache once.
        query = query.reshape([batch, key.shape[1], heads // key.shape[1], depth])
    mask = None if mask is None else grouped(mask, query, key)
    query = grouped(query, query, key)
    scores = scores_of(query, key, is_causal, mask, scale, cap)
    peak = amax(scores, -1, keep=True)
    weights = exp(scores - peak)
    row_sums = total(weights, -1, keep=True)
    result = matmul((weights / row_sums).to(value.dtype), for_each_head(value, query))
    log_sum_exp = peak + log(row_sums)
    if mask is not None:
        is_open = mask if mask.dtype is BOOL else mask.ne(-math.inf)
        is_open = is_open & _causal_mask(*scores.shape[-2:]) if is_causal else is_open
        has_key = any_of(is_open, -1, keep=True)
        result, log_sum_exp = where(has_key, result, 0), where(has_key, log_sum_exp, 0)
    shape = batch, heads, rows
    return result.to(value.dtype).reshape([*shape, value.shape[3]]), log_sum_exp.reshape(shape)
