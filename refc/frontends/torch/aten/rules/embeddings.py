"""Lowers `embedding_bag`, its gradients and `embedding_renorm`."""

from typing import Any

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.torch.aten.registry import Call, rule
from refc.frontends.torch.aten.rules.distances import norm

_SUM, _MEAN, _MAX = range(3)


def _bags(indices: Array, offsets: Array, padding: int) -> Array:
    """Returns the bag of each index, or -1 for padding."""
    bags = xp.searchsorted(offsets.to(I64), xp.iota(indices.shape), after_equals=True) - 1
    return xp.where(indices.eq(padding), -1, bags)


def _segment_reduce(how: xp.Combiner, count: Size, segments: Array, rows: Array) -> Array:
    start = xp.full([count, *rows.shape[1:]], how.identity(rows.dtype), rows.dtype)
    return xp.put(start, segments, 0, rows, how.combine)


def _counts(count: Size, segments: Array) -> Array:
    return _segment_reduce(xp.SUM, count, segments, xp.full(segments.shape, 1, I64))


def _divided(rows: Array, counts: Array) -> Array:
    return rows / xp.maximum(counts, 1).to(rows.dtype).unsqueeze(1)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    call: Call, weight: Array, indices: Array, offsets: Array, *options: Any
) -> list[Array]:
    """Returns the bags, and also each index's bag, each bag's size and each maximum's index."""
    _scales_gradient, mode, _is_sparse, scales, _has_last_offset, padding = options
    indices, count = xp.checked_index(indices, weight.shape[0]), call.shape[0]
    rows, bags = xp.take(weight, indices, 0).widened(), _bags(indices, offsets, padding)
    rows = rows if scales is None else rows * scales.widened().unsqueeze(1)
    result = _segment_reduce(xp.MAX if mode == _MAX else xp.SUM, count, bags, rows)
    chosen = sizes = _counts(count, bags)
    if mode == _MEAN:
        result = _divided(result, sizes)
    if mode == _MAX:
        segments = xp.where(rows.eq(xp.take(result, bags, 0)), xp.iota(rows.shape, 0), indices.size)
        chosen = xp.take(indices, _segment_reduce(xp.MIN, count, bags, segments), 0)
        result = xp.where(sizes.unsqueeze(1) > 0, result, 0)
    others = _bags(indices, offsets, -1), sizes, chosen
    return [result, *map(xp.resize, others, call.shapes[1:])]


@rule("_embedding_bag_backward")
def embedding_bag_backward(
    gradient: Array,
    indices: Array,
    offsets: Array,
    _bags_of_indices: Array,
    _sizes: Array,
    chosen: Array,
    count: Size,
    scales_gradient: bool,
    mode: int,
    is_sparse: bool,
    scales: Array | None,
    padding: int,
) -> Array:
    if is_sparse or scales_gradient:
        raise xp.Unsupported("is not supported with `sparse` or `scale_grad_by_freq`")
    gradient, bags = gradient.widened(), _bags(indices, offsets, padding)
    sizes = _counts(gradient.shape[0], bags)
    if mode == _MAX:
        zeros = xp.full([count, gradient.shape[1]], 0, gradient.dtype)
        segments = xp.where(sizes.unsqueeze(1) > 0, chosen, -1)
        return xp.put_along(zeros, segments, 0, gradient, xp.SUM.combine)
    rows = xp.take(_divided(gradient, sizes) if mode == _MEAN else gradient, bags, 0)
    rows = rows if scales is None else rows * scales.widened().unsqueeze(1)
    is_used = (bags >= 0) & (bags < gradient.shape[0])
    return _segment_reduce(xp.SUM, count, xp.where(is_used, indices, -1), rows)


@rule("_embedding_bag_per_sample_weights_backward")
def per_sample_weights_backward(
    gradient: Array, weight: Array, indices: Array, offsets: Array, _: Any, _mode: int, padding: int
) -> Array:
    bags = _bags(indices, offsets, padding)
    products = xp.take(gradient, bags, 0).widened() * xp.take(weight, indices, 0).widened()
    return xp.where((bags >= 0) & (bags < gradient.shape[0]), xp.total(products, 1), 0)


@rule("embedding_renorm")
def embedding_renorm(weight: Array, indices: Array, most: float, p: float) -> Array:
    """Scales each row that is used, and whose norm exceeds `most`, down to that norm."""
    count = weight.shape[0]
    indices = xp.mod(xp.checked_index(indices, count, -count), xp.asarray(count, I64))
    rows = xp.take(weight, indices, 0).widened()
    lengths = norm(rows, p).unsqueeze(-1)
    shortened = xp.where(lengths > most, rows * (most / (lengths + 1e-7)), rows)
    return xp.put(weight, indices, 0, shortened.to(weight.dtype))
