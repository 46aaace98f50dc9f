"""This module finds where the maximum of each window is, as an index into the flattened image."""

from collections.abc import Sequence
from typing import Any

from refc.dialects.core.types import BOOL, I64
from refc.frontends.arrays.core import Array, asarray, where
from refc.frontends.arrays.functions import isnan
from refc.frontends.arrays.indexing import gather
from refc.frontends.arrays.reductions import Axes, amax, amin, highest, lowest
from refc.frontends.arrays.windows import Window


def _greatest(elements: Array, indices: Array, is_inside: Array, axes: Axes) -> list[Array]:
    """Returns the maximum and its index, which is the first of several, but the last NaN's."""
    elements = where(is_inside, elements, lowest(elements.dtype))
    peak = amax(elements, axes, keep=True)
    first = amin(where(is_inside & elements.eq(peak), indices, highest(I64)), axes)
    last_nan = amax(where(isnan(elements), indices, -1), axes)
    return [peak.reshape(first.shape), where(last_nan < 0, first, last_nan)]


def greatest_at(x: Array, positions: Sequence[Array], limits: Sequence[Any]) -> list[Array]:
    """Pools at `positions`, which has a row for each window of each dimension, below `limits`."""
    rank = len(positions)
    shape = [at.shape[axis] for axis in (0, 1) for at in positions]
    spread = [at.broadcast(shape, [d, rank + d]) for d, at in enumerate(positions)]
    indices, is_inside = asarray(0, I64), asarray(True, BOOL)
    for d, (at, limit) in enumerate(zip(positions, limits, strict=True)):
        indices = indices * x.shape[d - rank] + spread[d]
        is_inside &= ((at >= 0) & (at < limit)).broadcast(shape, [d, rank + d])
    elements = gather(x, dict(enumerate(spread, x.rank - rank)), first=x.rank - rank)
    return _greatest(elements, indices, is_inside, range(-rank, 0))


def argmax_pool(x: Array, windows: Sequence[Window]) -> Array:
    lengths = x.shape[-len(windows) :]
    return greatest_at(x, list(map(Window.taps, windows, lengths)), lengths)[1]
