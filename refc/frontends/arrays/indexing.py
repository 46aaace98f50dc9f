"""This module gathers and scatters: it reads and writes at computed positions.

A read that is out of range is clamped, and a write that is out of range is dropped.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refc.dialects.core.types import I64
from refc.dialects.stablehlo.attributes import GatherDimensions, ScatterDimensions
from refc.frontends.arrays.control import check, on_scalars
from refc.frontends.arrays.core import Array, broadcast_all, full, iota, make, where
from refc.frontends.arrays.functions import maximum
from refc.frontends.arrays.movement import stack
from refc.frontends.arrays.reductions import amax, lowest
from refc.frontends.arrays.sizes import Shape, Size, Sizes, is_static, size_tensor

# Positions map some axes to integer arrays, which broadcast together.
Positions = Mapping[int, Array]
Combine = Callable[[Array, Array], Array]  # A combiner takes the old element and the update.


def overwrite(_: Array, update: Array) -> Array:
    return update


def _layout(
    x: Array, positions: Positions, first: int, batch_axes: Sequence[int]
) -> tuple[Array, Shape, tuple[Any, ...]]:
    """Returns the stacked indices, the shape of what they select, and the dimension numbers."""
    axes, batch = tuple(sorted(positions)), tuple(batch_axes)
    indices = stack(broadcast_all(*(positions[d].to(I64) for d in axes)), -1)
    unindexed = [size for d, size in enumerate(x.shape) if d not in (*axes, *batch)]
    shape = (*unindexed[:first], *indices.shape[:-1], *unindexed[first:])
    windows = tuple(n if n < first else n + indices.rank - 1 for n in range(len(unindexed)))
    return indices, shape, (windows, axes, batch, batch, axes, indices.rank - 1)


def gather(x: Array, positions: Positions, first: int = 0, batch_axes: Sequence[int] = ()) -> Array:
    """Indexes `x` as NumPy's advanced indexing does.

    The result has the unindexed axes of `x`, with the axes of the positions inserted after the
    `first` of them. `batch_axes` are axes that `x` and the positions share: along one, each
    position reads only its own slice of `x`.
    """
    indices, shape, dimensions = _layout(x, positions, first, batch_axes)
    if 0 in x.shape:
        return full(shape, 0, x.dtype)
    sizes = [1 if d in (*positions, *batch_axes) else size for d, size in enumerate(x.shape)]
    numbers = GatherDimensions(*dimensions)
    fields = {"operand": x.value, "start_indices": indices.value, "dimension_numbers": numbers}
    if is_static(*sizes):
        return make("gather", shape, x.dtype, **fields, slice_sizes=sizes)
    return make("dynamic_gather", shape, x.dtype, **fields, slice_sizes=size_tensor(sizes))


def scatter(
    x: Array,
    positions: Positions,
    updates: Array,
    combine: Combine = overwrite,
    first: int = 0,
    batch_axes: Sequence[int] = (),
) -> Array:
    """Combines each update, in order, with the element that `gather` would read for it."""
    indices, shape, dimensions = _layout(x, positions, first, batch_axes)
    if 0 in shape:
        return x
    return make(
        "scatter",
        x.shape,
        x.dtype,
        inputs=[x.value],
        scatter_indices=indices.value,
        updates=[updates.broadcast(shape).value],
        scatter_dimension_numbers=ScatterDimensions(*dimensions),
        update_computation=on_scalars(combine, [x, x]),
    )


def take(x: Array, positions: Array, axis: int) -> Array:
    """Gathers along one axis. The axes of `positions` take the place of `axis` in the result."""
    return gather(x, {axis % x.rank: positions}, axis % x.rank)


def put(
    x: Array, positions: Array, axis: int, updates: Array, combine: Combine = overwrite
) -> Array:
    """Writes `updates` where `take` would read."""
    return scatter(x, {axis % x.rank: positions}, updates, combine, axis % x.rank)


def segment_sum(updates: Array, positions: Array, axis: int, shape: Sizes) -> Array:
    """Sums `updates` into zeros of `shape`, where `take` would read. It is `take`'s gradient."""
    return put(full(shape, 0, updates.dtype), positions, axis, updates, operator.add)


def _positions_along(x: Array, positions: Array, axis: int) -> tuple[Positions, list[int]]:
    axis %= x.rank
    batch_axes = [d for d in range(x.rank) if d != axis and x.shape[d] == positions.shape[d]]
    others = (d for d in range(x.rank) if d not in batch_axes)
    return {d: positions if d == axis else iota(positions.shape, d) for d in others}, batch_axes


def take_along(x: Array, positions: Array, axis: int) -> Array:
    """Gathers one element for each position: for axis 1, r[i, j, k] = x[i, p[i, j, k], k]."""
    by_axis, batch_axes = _positions_along(x, positions, axis)
    return gather(x, by_axis, batch_axes=batch_axes)


def put_along(
    x: Array, positions: Array, axis: int, updates: Array, combine: Combine = overwrite
) -> Array:
    """Writes `updates` where `take_along` would read."""
    by_axis, batch_axes = _positions_along(x, positions, axis)
    return scatter(x, by_axis, updates, combine, batch_axes=batch_axes)


def checked_index(index: Array, size: Size, least: Size = 0) -> Array:
    """Returns the indices as i64, and fails the call unless `least <= index < size`."""
    index = index.to(I64)
    if 0 not in index.shape:
        is_wrong = (index < least) | (index >= size)
        # With no wrong index, or none at all, this is the identity of the maximum.
        culprit = amax(where(is_wrong, maximum(index, lowest(I64) + 1), lowest(I64)))
        message = "the index {0} is out of range for a dimension of size {1}"
        check(culprit.eq(lowest(I64)), message, culprit, size)
    return index
