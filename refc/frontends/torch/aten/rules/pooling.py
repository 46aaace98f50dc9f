"""Lowers max pooling and average pooling, both fixed and adaptive."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, Sizes, Window
from refc.frontends.torch.aten.registry import Call, each, rule


def _windows(rank: int, x: xp.Shape, pooled: xp.Shape, *given: Sizes) -> list[Window]:
    """Returns the windows. `ceil_mode` shows in `pooled`, as a window beyond the padding."""
    sizes, strides, paddings, dilations = (each(sizes, rank) for sizes in given)
    windows = map(Window, sizes, strides or sizes, paddings, paddings, dilations)
    return list(map(Window.with_count, windows, pooled[-rank:], x[-rank:]))


def _max_pool(rank: int, call: Call, x: Array, *given: Any) -> list[Array]:
    windows = _windows(rank, x.shape, call.shape, *given[:4])
    return [xp.pool(xp.MAX, x, windows), xp.argmax_pool(x, windows)]


def _max_pool_backward(rank: int, gradient: Array, x: Array, *given: Any) -> Array:
    """Sends each gradient to the index of its maximum, which is the last argument."""

    def rows(y: Array) -> Array:
        return y.reshape([*y.shape[:-rank], xp.count(y.shape[-rank:])])

    zeros = xp.full(rows(x).shape, 0, gradient.dtype)
    return xp.put_along(zeros, rows(given[-1]), -1, rows(gradient), xp.SUM.combine).reshape(x.shape)


def _divisor(
    x: Array, windows: Sequence[Window], padding: Sizes, counts_padding: bool, given: Size | None
) -> Array:
    """Returns the number of elements in each window. What `ceil_mode` adds is never counted."""
    if given is not None:
        return xp.asarray(given, xp.working_type(x.dtype))
    divisor, rank = xp.asarray(1, I64), len(windows)
    for d, (w, pad) in enumerate(zip(windows, each(padding, rank), strict=True), -rank):
        if w.high == pad and (counts_padding or pad == 0):
            divisor *= w.size
            continue
        starts = xp.iota([w.positions(x.shape[d]), *[1] * (-d - 1)], 0) * w.stride - pad
        extra = pad if counts_padding else 0
        divisor *= xp.minimum(starts + w.size, x.shape[d] + extra) - xp.maximum(starts, -extra)
    return divisor.to(xp.working_type(x.dtype))


def _avg_pool(rank: int, call: Call, x: Array, *given: Any) -> Array:
    sizes, strides, padding, _ceil_mode, *how = given
    windows = _windows(rank, x.shape, call.shape, sizes, strides, padding, [1])
    return xp.pool(xp.SUM, x.widened(), windows) / _divisor(x, windows, padding, *how)


def _avg_pool_backward(rank: int, gradient: Array, x: Array, *given: Any) -> Array:
    sizes, strides, padding, _ceil_mode, *how = given
    windows = _windows(rank, x.shape, gradient.shape, sizes, strides, padding, [1])
    back = list(map(Window.transposed, windows, gradient.shape[-rank:], x.shape[-rank:]))
    return xp.pool(xp.SUM, gradient.widened() / _divisor(x, windows, padding, *how), back)


def _adaptive_windows(length: Size, count: Size) -> tuple[Array, Array]:
    """Returns a row of the positions that each window may cover, and where the window ends."""
    is_even = count == 1 or (xp.is_static(length, count) and length % count == 0)
    widest = length // count if is_even else xp.min_size(length // count + 2, length)
    window, inside = (xp.iota([count, widest], d) for d in (0, 1))
    return window * length / count + inside, ((window + 1) * length + (count - 1)) / count


def _adaptive_max_pool(rank: int, call: Call, x: Array, _: Sizes) -> list[Array]:
    positions, ends = zip(*map(_adaptive_windows, x.shape[-rank:], call.shape[-rank:]), strict=True)
    return xp.greatest_at(x, positions, ends)


def _adaptive_avg_pool(rank: int, call: Call, x: Array, _: Sizes) -> Array:
    lengths, counts, x = x.shape[-rank:], call.shape[-rank:], x.widened()
    pairs = list(zip(lengths, counts, strict=True))
    if xp.is_static(*lengths, *counts) and all(length % count == 0 for length, count in pairs):
        sizes = [length // count for length, count in pairs]
        return xp.pool(xp.SUM, x, list(map(Window, sizes, sizes))) / xp.count(sizes)
    for d, (length, count) in enumerate(pairs, -rank):
        positions, ends = _adaptive_windows(length, count)
        elements = xp.where(positions < ends, xp.take(x.move(d, -1), positions, -1), 0)
        x = (xp.total(elements, -1) / xp.total((positions < ends).to(x.dtype), -1)).move(-1, d)
    return x


def _adaptive_avg_pool_backward(rank: int, gradient: Array, x: Array) -> Array:
    gradient = gradient.widened()
    for d in range(-rank, 0):
        positions, ends = _adaptive_windows(x.shape[d], gradient.shape[d])
        rows, is_inside = gradient.move(d, -1), positions < ends
        shares = (rows / xp.total(is_inside.to(rows.dtype), -1)).unsqueeze(-1)
        shape = xp.replaced(rows.shape, -1, x.shape[d])
        gradient = xp.segment_sum(shares, xp.where(is_inside, positions, -1), -1, shape).move(-1, d)
    return gradient


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    rule(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(partial(_avg_pool_backward, _rank))
    rule(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    rule(f"adaptive_max_pool{_rank}d_backward")(partial(_max_pool_backward, _rank))
    rule(f"fractional_max_pool{_rank}d_backward")(partial(_max_pool_backward, _rank))
    rule(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_avg_pool, _rank))
    rule(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_avg_pool_backward, _rank))
