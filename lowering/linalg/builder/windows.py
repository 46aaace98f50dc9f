"""Padding, dilation and sliding windows, whose numbers may be constants or index values."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of
from refc.dialects.scalar.expression import ONE, TRUE, Index, Scalar, as_scalar, maximum, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.scalar.ranges import within
from refc.dialects.stablehlo.common import Window
from refc.lowering.linalg.builder import Builder, Sizes


class DynamicWindow(NamedTuple):
    """A `Window` that is known only when the program runs."""

    stride: Index | int
    low: Index | int
    high: Index | int
    base_dilation: Index | int
    dilation: Index | int


AnyWindow = Window | DynamicWindow
Combine = Callable[[list[Scalar]], Sequence[Scalar]]  # It takes the totals, then the elements.


def dilated_size(size: Index, step: Index | int) -> Index:
    return size if as_scalar(step) is ONE else maximum((size - 1) * step + 1, 0)


def padded_element(
    b: Builder, operand: Value, index: Sequence[Index], low: Sizes, steps: Sizes, fill: Scalar | int
) -> Scalar:
    """An element of `operand` spread out by `steps` and shifted by `low`, or else `fill`.

    If `fill` has another type than the operand, the element is converted to it.
    """
    source, is_inside = [], TRUE
    for i, before, step, size in zip(index, low, steps, b.shape(operand), strict=True):
        source.append((i - before) // step)
        is_inside &= within(i - before, dilated_size(size, step)) & ((i - before) % step).eq(0)
    fill = as_scalar(fill, element_of(operand))
    return select(is_inside, b.extract(operand, source).to(fill.type), fill)


def window_positions(window: AnyWindow, size: Index, extent: Index) -> Index:
    """How many windows of `extent` elements fit in `size`."""
    room = window.low + dilated_size(size, window.base_dilation) + window.high
    span = dilated_size(extent, window.dilation)
    return select(room.eq(0) | (span > room), 0, (room - span) // window.stride + 1)


def in_window(
    b: Builder,
    operand: Value,
    windows: Sequence[AnyWindow],
    i: Sequence[Index],
    k: Sequence[Index],
    fill: Scalar | int,
) -> Scalar:
    """Element `k` of window `i` of the padded and dilated operand."""
    rows = zip(windows, i, k, strict=True)
    index = [at * w.stride + inside * w.dilation for w, at, inside in rows]
    low, steps = [w.low for w in windows], [w.base_dilation for w in windows]
    return padded_element(b, operand, index, low, steps, fill)


def paddings_in(b: Builder, padding: Value, count: int) -> list[tuple[Index, Index]]:
    """The rows of a tensor of low and high paddings."""
    return [
        (b.leaf(b.on_host(padding, d, 0)), b.leaf(b.on_host(padding, d, 1))) for d in range(count)
    ]


def fold_windows(
    b: Builder,
    values: Sequence[Value],
    sizes: Indices,
    windows: Sequence[AnyWindow],
    extents: Indices,
    fills: Sequence[Scalar],
    combine: Combine,
) -> Sequence[Value]:
    """Folds each window of `values`. The totals start from `fills`, which also pad the edges."""

    def step(held: list[Scalar], i: Indices, k: Indices) -> Sequence[Scalar]:
        pairs = zip(values, fills, strict=True)
        return combine(held + [in_window(b, x, windows, i, k, fill) for x, fill in pairs])

    return b.fold(sizes, extents, fills, step)
