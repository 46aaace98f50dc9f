"""Lowers ONNX Runtime's forms of attention."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, attention
from refc.frontends.onnx.folding import sizes_of
from refc.frontends.onnx.operands import scalar
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.rules.attention import (
    after,
    by_sequence,
    join_heads,
    one_mask,
    rotary_embedding,
    rotated,
    split_heads,
    within,
)
from refc.frontends.onnx.rules.microsoft.quantized import matmul_integer_to_float

_PENALTY = -10000.0  # By default, this is added to the score of a key that is padding.


def _parts(x: Array, widths: Sequence[Size]) -> list[Array]:
    return [xp.narrow(x, -1, sum(widths[:n]), width) for n, width in enumerate(widths)]


def _is_token(mask: Array, batch: Size, columns: Size) -> Array:
    """A mask of rank 1 has the end of each sequence, which its start may follow."""
    if mask.rank > 1:
        if mask.rank > 3:
            raise xp.Unsupported("is not supported with a mask of rank 4")
        return (mask.unsqueeze(1) if mask.rank == 2 else mask).unsqueeze(1) > 0
    is_token = xp.iota([columns]) < by_sequence(xp.narrow(mask, 0, 0, batch))
    if mask.size == batch:
        return is_token
    starts = by_sequence(xp.take(mask, xp.iota([batch]) + batch, 0))
    has_starts = xp.asarray(mask.size, I64).eq(2 * batch)
    return is_token & (xp.iota([columns]) >= xp.where(has_starts, starts, 0))


def _attend(
    heads: Sequence[Array],
    padding: Array | None,
    bias: Array | None,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = _PENALTY,
) -> Array:
    q, k, v = heads
    rows, columns, masks = q.shape[2], k.shape[2], [bias]
    if padding is not None:
        penalty = xp.asarray(mask_filter_value, xp.working_type(q.dtype))
        masks.append(xp.where(_is_token(padding, q.shape[0], columns), 0, penalty))
    if unidirectional:
        masks += within(rows, columns, columns - rows, -1, 0)
    return join_heads(attention.attend(q, k, v, False, one_mask(*masks), scale or None)[0])


def _self_attention(
    project: Callable[[Size, Size], Array],
    width: Size,
    padding: Array | None,
    past: Array | None,
    bias: Array | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[Size] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    rotary_embedding_dim: int = 0,
    **options: Any,
) -> list[Array]:
    """`project` gives some of the `width` columns of the merged projection: a start and a count."""
    if do_rotary or past_present_share_buffer:
        raise xp.Unsupported("is not supported with do_rotary or past_present_share_buffer")
    widths = qkv_hidden_sizes or [width // 3] * 3
    q, k, v = (split_heads(project(sum(widths[:n]), widths[n]), num_heads) for n in range(3))
    if past is not None:
        k, v = after(xp.select(past, 0, 0), k), after(xp.select(past, 0, 1), v)
    y = _attend([q, k, v], padding, bias, **options)
    return [y, xp.stack([k, v], 0)] if k.shape == v.shape else [y]


@rule("com.microsoft.Attention")
def projecting_attention(
    x: Array,
    weight: Array,
    bias: Array | None,
    padding: Array | None,
    past: Array | None,
    attention_bias: Array | None,
    **attributes: Any,
) -> list[Array]:
    def project(*columns: Size) -> Array:
        y = xp.matmul(x, xp.narrow(weight, 1, *columns))
        return xp.affine(y, None, None if bias is None else xp.narrow(bias, 0, *columns)).to(
            x.dtype
        )

    return _self_attention(project, weight.shape[1], padding, past, attention_bias, **attributes)


@rule("com.microsoft.QAttention")
def quantized_attention(
    x: Array,
    weight: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    padding: Array | None,
    x_zero: Array | None,
    weight_zero: Array | None,
    past: Array | None,
    **attributes: Any,
) -> list[Array]:
    y = matmul_integer_to_float(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(partial(xp.narrow, y, 2), y.shape[2], padding, past, **attributes)


@rule("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    bias: Array | None,
    padding: Array | None,
    attention_bias: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    *,
    num_heads: int,
    **options: Any,
) -> list[Array]:
    """An input of rank 5 packs those after it. One of rank 4 is a cache, and has had its bias."""
    given = [x for x in (query, key, value) if x is not None]
    heads = [
        part
        for x in given
        for part in (xp.unstack(x.swap(1, 2), 3) if x.rank == 5 else [split_heads(x, num_heads)])
    ]
    if bias is not None:
        biases = _parts(bias, [num_heads * x.shape[3] for x in heads])
        for n in range(1 if given[-1].rank == 4 else 3):
            heads[n] += biases[n].reshape([num_heads, 1, heads[n].shape[3]])
    q, k, v = heads[0], after(past_key, heads[1]), after(past_value, heads[2])
    return [_attend([q, k, v], padding, attention_bias, **options), k, v]


def _cached(past: Array | None, new: Array, starts: Array, length: Size) -> Array:
    """Returns a cache of this length, with the new entries of each sequence from its start on."""
    shape = xp.replaced(new.shape, 2, length)
    if past is None:
        cache = xp.full(shape, 0, new.dtype)
    else:  # What lies beyond a sequence may be NaN, which even a weight of 0 would pass on.
        cache = xp.where(xp.iota([length, 1], 0) < by_sequence(starts), xp.resize(past, shape), 0)
    positions = starts.unsqueeze(1) + xp.iota([new.shape[2]])
    return xp.scatter(cache, {2: positions}, new.swap(1, 2), batch_axes=[0])


@rule("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last_positions: Array,
    total_length: Array,
    cos: Array | None,
    sin: Array | None,
    positions: Array | None,
    bias: Array | None,
    sinks: Array | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
) -> list[Array]:
    """The cache may be longer than its sequences. A first prompt is padded at its end."""
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        query, key, value = _parts(query, [n * (query.shape[2] // sum(counts)) for n in counts])
    q, k, v = map(split_heads, (query, key, value), counts)
    rows, [total] = q.shape[2], sizes_of(total_length)
    columns = xp.max_size(total, 0 if past_key is None else past_key.shape[2])
    ends = xp.checked_index(last_positions.reshape([q.shape[0]]), columns) + 1
    starts = xp.maximum(ends - rows, 0)
    if do_rotary:
        if cos is None or sin is None:
            raise xp.Unsupported("needs cos_cache and sin_cache for do_rotary")
        counted = starts.unsqueeze(1) + xp.iota([rows])
        if positions is not None:  # Of a first prompt's positions, only the first counts.
            is_first = xp.asarray(total, I64).eq(rows)
            counted = xp.where(is_first, xp.select(positions.flatten(), 0, 0) + counted, positions)
        q, k = (rotated(x, cos, sin, counted, rotary_interleaved) for x in (q, k))
    k, v = _cached(past_key, k, starts, columns), _cached(past_value, v, starts, columns)
    mask = one_mask(
        None if bias is None else xp.resize(bias, [*bias.shape[:-1], columns]),
        xp.iota([columns]) < by_sequence(ends),
        *within(rows, columns, by_sequence(starts), local_window_size - 1, 0 if causal else -1),
    )
    y, log_total = attention.attend(q, k, v, False, mask, scale or None, softcap)
    if sinks is not None or smooth_softmax == 1:  # A sink is one more score, whose value is 0.
        sink = 0 if sinks is None else sinks.widened().unsqueeze(1)
        y = (y.widened() * xp.logistic(log_total - sink).unsqueeze(3)).to(y.dtype)
    return [join_heads(y), k, v]


@rule("com.microsoft.RotaryEmbedding")
def rotary_embedding_(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    num_heads: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
    **attributes: int,
) -> Array:
    """A single position is where every sequence starts."""
    if is_packed_batching or scale != 1:
        raise xp.Unsupported("is not supported with is_packed_batching or a scale")
    if positions.rank < 2:
        positions = scalar(positions) + xp.iota([1, x.shape[-2]])
    heads = num_heads or (xp.static(x.shape[2] // (2 * cos.shape[1])) if x.rank == 3 else None)
    return rotary_embedding(x, cos, sin, positions, num_heads=heads, **attributes)
