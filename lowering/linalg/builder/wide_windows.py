"""This module lowers wide sliding windows, such as a moving sum, in a few steps for each element.

A window over several axes is separable: it is folded along one after another. Along a wide axis,
this is van Herk's, and Gil and Werman's, algorithm. The padded axis is cut into runs as long as the
window, so that a window is a suffix of one run and a prefix of the next, which two scans give.
Nothing is subtracted, so a sum is as accurate as before, and a NaN spoils only its own windows.

    x        | a    b   c | d  e   f   |
    suffixes | abc  bc  c | def ef f   |        The window at b is bc with d.
    prefixes | a    ab abc| d  de  def |
"""

import math
from collections.abc import Sequence

from refc.dialects.core.constraints import replaced
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32
from refc.dialects.core.windows import Window
from refc.dialects.linalg.nest import Nest, loops_over
from refc.dialects.scalar.expression import (
    ONE,
    TRUE,
    ZERO,
    Index,
    Scalar,
    as_scalar,
    maximum,
    read,
    select,
)
from refc.dialects.scalar.indices import Indices
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.scans import Scan, is_idempotent, primitives_of, scanned
from refc.lowering.linalg.builder.windows import (
    Combine,
    dilated_size,
    fold_windows,
    in_window,
    window_positions,
)

# If fewer windows than this hold each element, folding them is as fast as scanning an axis.
_LEAST_SCANNED_OVERLAP = 64
_LEAST_SEPARATED_OVERLAP = 36  # Below this, a second pass over memory costs more than it saves.


def _overlap(window: Window, extent: Index) -> int:
    """Returns about how many windows hold each element along one axis, or 1 if that is dynamic."""
    stride = as_scalar(window.stride).known
    return max((extent.known or 1) // stride, 1) if stride else 1


def _is_wide(window: Window, extent: Index) -> bool:
    return as_scalar(window.dilation) is ONE and _overlap(window, extent) >= _LEAST_SCANNED_OVERLAP


def has_wide_windows(
    windows: Sequence[Window], extents: Indices, fills: list[Scalar], combine: Combine
) -> bool:
    """Returns whether `slide` applies. It takes the axes in turn, which reorders the elements."""
    is_wide, overlaps = any(map(_is_wide, windows, extents)), list(map(_overlap, windows, extents))
    is_separable = math.prod(overlaps) >= max(
        _LEAST_SEPARATED_OVERLAP, 2 * max(overlaps, default=1)
    )
    if not (is_wide or is_separable):
        return False
    is_one_axis = sum(extent is not ONE for extent in extents) == 1
    return (is_one_axis or bool(primitives_of(fills, combine))) and is_idempotent(fills, combine)


def slide(
    b: Builder,
    values: Sequence[Value],
    windows: Sequence[Window],
    extents: Indices,
    fills: list[Scalar],
    combine: Combine,
) -> Sequence[Value]:
    """Folds each window, as `fold_windows` does, along one axis after another."""

    def fold(
        values: Sequence[Value], windows: Sequence[Window], extents: Indices
    ) -> Sequence[Value]:
        sizes = list(map(window_positions, windows, b.common_shape(*values), extents))
        return fold_windows(b, values, sizes, windows, extents, fills, combine)

    whole, single = [Window()] * len(windows), [ONE] * len(windows)
    for axis, (window, extent) in enumerate(zip(windows, extents, strict=True)):
        if _is_wide(window, extent):
            values = _slide_along(b, values, axis, window, extent.known or 1, fills, combine)
        elif _overlap(window, extent) > 1:
            values = fold(values, replaced(whole, axis, window), replaced(single, axis, extent))
        else:
            continue
        windows, extents = replaced(windows, axis, Window()), replaced(extents, axis, ONE)
    return fold(values, windows, extents)


def _slide_along(
    b: Builder,
    values: Sequence[Value],
    axis: int,
    window: Window,
    width: int,
    fills: list[Scalar],
    combine: Combine,
) -> Sequence[Value]:
    shape = b.common_shape(*values)
    length = maximum(window.low + dilated_size(shape[axis], window.base_dilation) + window.high, 0)
    padding = replaced([Window()] * len(shape), axis, window._replace(stride=1))

    def padded() -> Sequence[Value]:
        """Each scan gets a map of its own, which can then be fused into it."""
        sizes = tuple(map(b.size, replaced(shape, axis, length)))
        index, first = loops_over(sizes), [ZERO] * len(sizes)
        pairs = zip(values, fills, strict=True)
        terms = tuple(in_window(b, x, padding, index, first, fill) for x, fill in pairs)
        return b.nest(Nest(sizes, len(sizes), terms))

    suffixes = scanned(b, Scan(axis, True, width), padded(), combine)
    prefixes = scanned(b, Scan(axis, False, width), padded(), combine)
    count = window_positions(window, shape[axis], as_scalar(width))
    sizes = tuple(map(b.size, replaced(shape, axis, count)))
    index = loops_over(sizes)
    start = index[axis] * window.stride
    heads = [read(x, replaced(index, axis, start)) for x in suffixes]
    both = combine(heads + [read(x, replaced(index, axis, start + width - 1)) for x in prefixes])
    # A window that starts a run is all of that run. Vectors divide faster in 32 bits.
    is_short = (sizes[axis] * window.stride < I32.limits[1]) is TRUE
    is_one_run = ((start.to(I32) if is_short else start) % width).eq(0)
    totals = tuple(select(is_one_run, *pair) for pair in zip(heads, both, strict=True))
    return b.nest(Nest(sizes, len(sizes), totals))
