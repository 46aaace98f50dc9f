"""Lowers reads and writes at indices and masks. An index that is out of range fails the call."""

import operator
from collections.abc import Callable
from functools import partial

from refc.dialects.core.types import BOOL, I64, integer_type
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.folding import sizes_of
from refc.frontends.onnx.indices import positions_in
from refc.frontends.onnx.operands import chosen, scalar
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.tensors import element_type

_COMBINERS: dict[str, xp.Combine] = {
    "none": xp.overwrite,
    "add": operator.add,
    "mean": operator.add,
    "mul": operator.mul,
    "max": xp.maximum,
    "min": xp.minimum,
}


def _scattered(write: Callable[..., Array], x: Array, updates: Array, reduction: str) -> Array:
    """`write` is a scatter that has been given its positions."""
    write = partial(write, combine=chosen("reduction", reduction, _COMBINERS))
    if reduction != "mean":
        return write(x, updates=updates)
    wide = xp.working_type(x.dtype) if x.dtype.is_float else integer_type(64, x.dtype.kind == "i")
    totals = write(x.to(wide), updates=updates.to(wide))
    counts = write(xp.full(x.shape, 1, wide), updates=xp.asarray(1, wide))
    return (totals / counts if wide.is_float else xp.floor_divide(totals, counts)).to(x.dtype)


def _coordinates(x: Array, indices: Array, first: int = 0) -> dict[int, Array]:
    """The last axis of `indices` holds a coordinate for each axis of `x` from `first` on."""
    columns = enumerate(xp.unstack(indices, -1), first)
    return {d: positions_in(column, x.shape[d]) for d, column in columns}


@rule("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return xp.take_along(x, positions_in(indices, x.shape[axis]), axis)


@rule("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return xp.gather(x, _coordinates(x, indices, batch_dims), batch_axes=range(batch_dims))


@rule("ScatterElements", "Scatter")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Array:
    write = partial(xp.put_along, positions=positions_in(indices, x.shape[axis]), axis=axis)
    return _scattered(write, x, updates, reduction)


@rule("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if indices.shape[-1] == 0:  # Each update is for the whole of `x`.
        zeros = xp.full([*indices.shape[:-1], 1], 0, I64)
        return scatter_nd(x.unsqueeze(0), zeros, updates, reduction=reduction).squeeze(0)
    return _scattered(
        partial(xp.scatter, positions=_coordinates(x, indices)), x, updates, reduction
    )


@rule("TensorScatter")
def tensor_scatter(
    cache: Array, update: Array, starts: Array | None, *, axis: int, mode: str
) -> Array:
    axis, length = axis % cache.rank, cache.shape[axis]
    positions = xp.iota([cache.shape[0], update.shape[axis]])
    positions = positions if starts is None else positions + starts.unsqueeze(1)
    wraps = chosen("mode", mode, {"linear": False, "circular": True})
    positions = xp.checked_index(positions % length if wraps else positions, length)
    return xp.scatter(cache, {axis: positions}, update.move(axis, 1), batch_axes=[0])


@rule("NonZero")
def non_zero(x: Array) -> Array:
    found = xp.flatnonzero(x.to(BOOL))
    return xp.stack(xp.unravel(found, x.shape), 0) if x.rank else xp.full([0, found.size], 0, I64)


@rule("Compress")
def compress(x: Array, condition: Array, *, axis: int | None) -> Array:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    return xp.take(x, xp.flatnonzero(xp.resize(condition, [x.shape[axis]])), axis)


@rule("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    [count] = sizes_of(depth.to(I64))
    hot = indices.to(I64).unsqueeze(axis)
    classes = xp.iota(xp.replaced(hot.shape, axis, count), axis)
    off, on = (xp.select(values, 0, n) for n in (0, 1))
    return xp.where(classes.eq(xp.where(hot < 0, hot + count, hot)), on, off)


@rule("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    time = xp.iota(x.shape[:2], time_axis)
    ends = xp.checked_index(lengths, x.shape[time_axis] + 1).broadcast(time.shape, [batch_axis])
    sources = xp.where(time < ends, ends - 1 - time, time)
    return xp.gather(x, {time_axis: sources}, batch_axes=[batch_axis])


@rule("Trilu")
def trilu(x: Array, k: Array | None, *, upper: int) -> Array:
    offsets, edge = xp.diagonal_offsets(x.shape), 0 if k is None else scalar(k)
    return xp.where(offsets >= edge if upper else offsets <= edge, x, 0)


@rule("EyeLike")
def eye_like(x: Array, *, k: int, dtype: int | None) -> Array:
    return xp.diagonal_offsets(x.shape).eq(k).to(element_type(dtype) if dtype else x.dtype)
