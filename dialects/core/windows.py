"""This module pads arrays and slides windows over them, for the meanings of several dialects."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refc.dialects.core.allowance import spend
from refc.elements import Array, raw


def padded_size(size: int, low: int, high: int, interior: int) -> int:
    return low + size + max(size - 1, 0) * interior + high


def padded(
    x: Array, value: Any, low: Sequence[int], high: Sequence[int], interior: Sequence[int]
) -> Array:
    """Computes `stablehlo.pad`, but gives an empty array where the padding cuts too much."""
    if not any((*low, *high, *interior)):
        return x
    shape, placed, kept = [], [], []
    for size, before, after, gap in zip(x.shape, low, high, interior, strict=True):
        total, step = max(padded_size(size, before, after, gap), 0), gap + 1
        first = max(-(before // step), 0)  # A negative padding cuts the elements before this one.
        count = max(min(size, (total - 1 - before) // step + 1) - first, 0)
        start = before + first * step
        shape.append(total)
        kept.append(slice(first, first + count))
        placed.append(slice(start, start + count * step, step))
    spend(math.prod(shape) * x.itemsize)
    result = np.full(shape, value, x.dtype)
    result[tuple(placed)] = x[tuple(kept)]
    return result


class Window(NamedTuple):
    """Says how a window slides along one dimension, in integers or in a lowering's indices."""

    stride: Any = 1
    low: Any = 0
    high: Any = 0
    base_dilation: Any = 1
    dilation: Any = 1

    @staticmethod
    def each(
        rank: int,
        strides: Sequence[int],
        padding: Sequence[tuple[int, int]],
        base_dilations: Sequence[int],
        dilations: Sequence[int],
    ) -> list["Window"]:
        """Returns a window for each dimension from an op's properties, which may be left out."""
        ones, pads = (1,) * rank, padding or ((0, 0),) * rank
        rows = zip(strides or ones, pads, base_dilations or ones, dilations or ones, strict=True)
        return [Window(stride, *pad, base, dilation) for stride, pad, base, dilation in rows]

    def positions(self, size: int | None, extent: int | None) -> int | None:
        """Returns how many windows of `extent` elements fit in `size`."""
        if size is None or extent is None:
            return None
        room = self.low + max((size - 1) * self.base_dilation + 1, 0) + self.high
        span = max((extent - 1) * self.dilation + 1, 0)
        return 0 if room == 0 or span > room else (room - span) // self.stride + 1


def sliding(x: Array, fill: Any, windows: Sequence[Window], extents: Sequence[int]) -> Array:
    """Returns a view whose first dimensions choose a window, and whose others move within it."""
    counts = [
        w.positions(size, n) or 0 for w, size, n in zip(windows, x.shape, extents, strict=True)
    ]
    spend(math.prod((*counts, *extents)) * x.itemsize)  # Whoever reads the view copies it.
    low, high = tuple(w.low for w in windows), tuple(w.high for w in windows)
    x = padded(x, fill, low, high, tuple(w.base_dilation - 1 for w in windows))
    # A jump past the end is never taken, and might not fit in 64 bits.
    axes = list(zip(x.strides, x.shape, windows, strict=True))
    between = [step * min(w.stride, size) for step, size, w in axes]
    inside = [step * min(w.dilation, size) for step, size, w in axes]
    return as_strided(raw(x), (*counts, *extents), between + inside).view(x.dtype)
