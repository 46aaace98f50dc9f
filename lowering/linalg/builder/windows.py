"""This module lowers padding, dilation, sliding windows and convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of
from refc.dialects.core.windows import Window
from refc.dialects.scalar.expression import (
    ONE,
    TRUE,
    ZERO,
    Index,
    Scalar,
    as_scalar,
    constant,
    maximum,
    select,
)
from refc.dialects.scalar.indices import Indices
from refc.dialects.scalar.ranges import within
from refc.dialects.stablehlo.attributes import ConvLayout
from refc.dialects.stablehlo.common import pick
from refc.lowering.linalg.builder import Builder, Sizes

# A combiner takes the totals, and then the elements.
Combine = Callable[[list[Scalar]], Sequence[Scalar]]


def dilated_size(size: Index, step: Index | int) -> Index:
    return size if as_scalar(step) is ONE else maximum((size - 1) * step + 1, 0)


def padded_element(
    b: Builder, operand: Value, index: Sequence[Index], low: Sizes, steps: Sizes, fill: Scalar | int
) -> Scalar:
    """Returns an element of `operand` dilated by `steps` and shifted by `low`, or else `fill`.

    If `fill` has another type than the operand, the element is converted to it.
    """
    source, is_inside = [], TRUE
    for i, before, step, size in zip(index, low, steps, b.shape(operand), strict=True):
        source.append((i - before) // step)
        is_inside &= within(i - before, dilated_size(size, step)) & ((i - before) % step).eq(0)
    fill = as_scalar(fill, element_of(operand))
    return select(is_inside, b.extract(operand, source).to(fill.type), fill)


def window_positions(window: Window, size: Index, extent: Index) -> Index:
    """Returns how many windows of `extent` elements fit in `size`."""
    room = window.low + dilated_size(size, window.base_dilation) + window.high
    span = dilated_size(extent, window.dilation)
    return select(room.eq(0) | (span > room), 0, (room - span) // window.stride + 1)


def in_window(
    b: Builder,
    operand: Value,
    windows: Sequence[Window],
    i: Sequence[Index],
    k: Sequence[Index],
    fill: Scalar | int,
) -> Scalar:
    """Returns element `k` of window `i` of the padded and dilated operand."""
    rows = zip(windows, i, k, strict=True)
    index = [at * w.stride + inside * w.dilation for w, at, inside in rows]
    low, steps = [w.low for w in windows], [w.base_dilation for w in windows]
    return padded_element(b, operand, index, low, steps, fill)


def paddings_in(b: Builder, padding: Value, count: int) -> list[tuple[Index, Index]]:
    """Returns the rows of a tensor of low and high paddings."""
    return [
        (b.leaf(b.on_host(padding, d, 0)), b.leaf(b.on_host(padding, d, 1))) for d in range(count)
    ]


def fold_windows(
    b: Builder,
    values: Sequence[Value],
    sizes: Indices,
    windows: Sequence[Window],
    extents: Indices,
    fills: Sequence[Scalar],
    combine: Combine,
) -> Sequence[Value]:
    """Folds each window of `values`. The totals start from `fills`, which also pad the edges."""

    def step(held: list[Scalar], i: Indices, k: Indices) -> Sequence[Scalar]:
        pairs = zip(values, fills, strict=True)
        return combine(held + [in_window(b, x, windows, i, k, fill) for x, fill in pairs])

    return b.fold(sizes, extents, fills, step)


def convolved(
    b: Builder,
    image: Value,
    kernel: Value,
    layout: ConvLayout,
    spatial: Sequence[Window],
    reversed_dims: Sequence[int] = (),
    feature_groups: int = 1,
    batch_groups: int = 1,
) -> Value:
    """Computes a convolution in the working type of the op that is being lowered.

    With groups, the output features are two loops, group and filter, which a reshape merges.
    """
    groups, type = feature_groups * batch_groups, b.anchor_op.working_type
    batch, channels, *lengths = pick(b.shape(image), layout.input)
    filters, depth, *extents = pick(b.shape(kernel), layout.kernel)
    images, group_filters = b.size(batch // batch_groups), b.size(filters // groups)
    b.equal(channels, depth * feature_groups)
    b.equal(batch, images * batch_groups)
    b.equal(filters, group_filters * groups)
    sizes = _placed(
        [images, filters, *map(window_positions, spatial, lengths, extents)], layout.output
    )
    split, group_loop = layout.output[1], [groups] if groups > 1 else []
    windows = _placed([Window(), Window(), *spatial], layout.input)
    zero = constant(0, type)  # f8E8M0FNU has no zero, so the wider type pads.
    # The loops that are summed run in the order of the input's dimensions, as its memory does.
    summed = [d for d in range(len(sizes)) if d != layout.input[0]]

    def term(i: Indices, k: Indices) -> Scalar:
        group = i[split] if group_loop else ZERO
        n, f, *at = pick([*i[:split], *i[split + len(group_loop) :]], layout.output)
        c, *inside = pick(dict(zip(summed, k, strict=True)), layout.input[1:])
        first = [n + group * images, c] if batch_groups > 1 else [n, c + group * depth]
        offsets = _placed([ZERO, ZERO, *inside], layout.input)
        lhs = in_window(b, image, windows, _placed([*first, *at], layout.input), offsets, zero)
        taps = [extents[d] - 1 - x if d in reversed_dims else x for d, x in enumerate(inside)]
        rhs = b.extract(kernel, _placed([group * group_filters + f, c, *taps], layout.kernel))
        return lhs * rhs.to(type)

    loops = [*sizes[:split], *group_loop, group_filters, *sizes[split + 1 :]]
    reduced = pick(_placed([ONE, depth, *extents], layout.input), summed)
    total = b.sum(loops, reduced, type, term)
    return b.reshape(total, sizes)


def _placed(items: Sequence[Any], dims: Sequence[int]) -> list[Any]:
    """Returns a list with `items[n]` at position `dims[n]`."""
    return [items[dims.index(d)] for d in range(len(dims))]
