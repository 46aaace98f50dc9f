"""Lowers attention and rotary embeddings. Heads are [batch, head, position, feature]."""

import math
import operator
from functools import reduce

from refc.dialects.core.types import BOOL, F32, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, attention
from refc.frontends.onnx.registry import Node, rule


def split_heads(x: Array, heads: int | None) -> Array:
    """Splits [batch, position, features]. A tensor of rank 4 has its heads already."""
    if x.rank == 4:
        return x
    if not heads:
        raise xp.Unsupported("needs the number of heads of an input of rank 3")
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads]).swap(1, 2)


def join_heads(x: Array) -> Array:
    return x.swap(1, 2).reshape([x.shape[0], x.shape[2], x.shape[1] * x.shape[3]])


def after(past: Array | None, x: Array) -> Array:
    return x if past is None else xp.concatenate([past, x], 2)


def by_sequence(x: Array) -> Array:
    """Shapes a number for each sequence so that it broadcasts along the scores."""
    return x.to(I64).reshape([x.size, 1, 1, 1])


def within(rows: Size, columns: Size, offset: xp.Operand, left: int, right: int) -> list[Array]:
    """Returns the masks of a window around each query's position. A negative bound is none."""
    ahead = xp.diagonal_offsets([rows, columns]) - offset
    return [ahead >= -left] * (left >= 0) + [ahead <= right] * (right >= 0)


def one_mask(*masks: Array | None) -> Array | None:
    """Combines masks. A boolean one says which keys are seen, and any other is added."""
    seen = [x for x in masks if x is not None and x.dtype is BOOL]
    added = [x for x in masks if x is not None and x.dtype is not BOOL]
    if not added:
        return reduce(operator.and_, seen) if seen else None
    bias = reduce(operator.add, (x.widened() if x.dtype.is_float else x.to(F32) for x in added))
    return xp.where(reduce(operator.and_, seen), bias, -math.inf) if seen else bias


def scores_of(q: Array, k: Array, mask: Array | None, scale: float | None, cap: float = 0) -> Array:
    mask = None if mask is None else attention.grouped(mask, q, k)
    scores = attention.scores_of(attention.grouped(q, q, k), k, False, mask, scale, cap)
    return scores.reshape([*q.shape[:3], k.shape[2]])


@rule("Attention")
def attention_(
    node: Node,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    key_counts: Array | None,
    *,
    is_causal: int,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    scale: float | None,
    softcap: float,
    softmax_precision: int | None,  # The softmax is always computed in f32 or in a wider type.
    qk_matmul_output_mode: int,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Array]:
    q = split_heads(query, q_num_heads)
    k = after(past_key, split_heads(key, kv_num_heads))
    v = after(past_value, split_heads(value, kv_num_heads))
    rows, columns, masks = q.shape[2], k.shape[2], list[Array]()
    offset: xp.Operand = 0 if past_key is None else past_key.shape[2]
    if mask is not None:  # A mask that is too short hides the last keys.
        hidden = False if mask.dtype is BOOL else xp.lowest(mask.dtype)
        masks.append(xp.resize(mask, [*mask.shape[:-1], columns], hidden))
    if key_counts is not None:
        offset = by_sequence(key_counts) - rows
        masks.append(xp.iota([columns]) < by_sequence(key_counts))
    masks += within(rows, columns, offset, left_window_size, 0 if is_causal else right_window_size)
    mask = one_mask(*masks)
    y, _ = attention.attend(q, k, v, False, mask, scale, softcap)
    results = [(y if query.rank == 4 else join_heads(y)).to(query.dtype), k, v]
    if not node.wants(3):
        return results
    stage = qk_matmul_output_mode
    shown = scores_of(q, k, mask if stage >= 2 else None, scale, softcap if stage >= 1 else 0)
    if stage == 3:
        shown = xp.where(shown.eq(-math.inf), 0, xp.softmax(shown, -1))
    return [*results, shown.to(query.dtype)]


def rotated(x: Array, cos: Array, sin: Array, positions: Array | None, interleaved: int) -> Array:
    """Rotates pairs of features. Without positions, `cos` and `sin` are [batch, position, pair]."""
    if positions is not None:
        positions = xp.checked_index(positions, cos.shape[0])
        cos, sin = xp.take(cos, positions, 0), xp.take(sin, positions, 0)
    cos, sin, pairs = cos.widened().unsqueeze(1), sin.widened().unsqueeze(1), cos.shape[-1]
    axis, sizes = (4, (pairs, 2)) if interleaved else (3, (2, pairs))
    turning = xp.narrow(x, 3, 0, 2 * pairs)
    real, imag = xp.unstack(turning.widened().reshape([*x.shape[:3], *sizes]), axis)
    turned = xp.stack([real * cos - imag * sin, real * sin + imag * cos], axis)
    rest = xp.narrow(x, 3, 2 * pairs, x.shape[3] - 2 * pairs)
    return xp.concatenate([turned.reshape(turning.shape).to(x.dtype), rest], 3).with_shape(x.shape)


@rule("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None,
    *,
    interleaved: int = 0,
    num_heads: int | None,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = split_heads(x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = (xp.narrow(table, -1, 0, pairs) for table in (cos, sin))
    y = rotated(heads, cos, sin, positions, interleaved)
    return y if x.rank == 4 else join_heads(y)
