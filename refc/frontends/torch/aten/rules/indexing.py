"""Lowers reads and writes at indices. As in eager mode, an index out of range is an error."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from refc.dialects.core.types import BOOL, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Operand, Size
from refc.frontends.torch.aten.registry import Call, rule

Indices = Sequence[Array | None]
Write = Callable[..., Array]  # This is `xp.put` or `xp.put_along`, given its index and its axis.


def _with_rank(x: Array) -> Array:
    """PyTorch indexes a scalar as a vector of one element."""
    return x if x.rank else x.reshape([1])


def _along(x: Array, dim: int, index: Array) -> tuple[Array, Array]:
    return _with_rank(x), xp.checked_index(_with_rank(index), _with_rank(x).shape[dim])


@rule("embedding")
def embedding(weight: Array, indices: Array, *_: Any) -> Array:
    return xp.take(weight, xp.checked_index(indices, weight.shape[0]), 0)


@rule("index_select.default")
def index_select(x: Array, dim: int, index: Array) -> Array:
    return xp.take(*_along(x, dim, index), dim)


@rule("gather.default")
def gather(x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    return xp.take_along(*_along(x, dim, index), dim)


# Advanced indexing


def _is_mask(index: Array) -> bool:
    return index.dtype.kind in "bu"


def _positions(x: Array, indices: Indices, checks: bool) -> tuple[dict[int, Array], int]:
    """Returns the positions by dimension, and how many dimensions precede theirs in the result."""
    positions, d = dict[int, Array](), 0
    for index in indices:
        if index is None:
            d += 1
        elif _is_mask(index):
            if not index.rank:
                raise xp.Unsupported("is not supported with a mask of no dimensions")
            positions |= enumerate(xp.unravel(xp.flatnonzero(index.to(BOOL)), index.shape), d)
            d += index.rank
        else:
            index = xp.checked_index(index, x.shape[d], -x.shape[d]) if checks else index.to(I64)
            positions[d] = xp.where(index < 0, index + x.shape[d], index)
            d += 1
    are_adjacent = max(positions) - min(positions) == len(positions) - 1
    return positions, min(positions) if are_adjacent else 0


def _index(checks: bool, x: Array, indices: Indices) -> Array:
    return xp.gather(x, *_positions(x, indices, checks))


def _index_put(checks: bool, x: Array, indices: Indices, values: Array, accumulates: bool) -> Array:
    combine, values = xp.SUM.combine if accumulates else xp.overwrite, values.to(x.dtype)
    while values.rank and values.shape[0] == 1:
        values = values.squeeze(0)
    [(first, mask), *others] = [pair for pair in enumerate(indices) if pair[1] is not None]
    assert mask is not None
    if not others and _is_mask(mask) and values.rank <= x.rank - first - mask.rank:
        # Every element that the mask picks gets the same value, so no size depends on the data.
        picked = mask.to(BOOL).broadcast(x.shape, range(first, first + mask.rank))
        return xp.where(picked, combine(x, values), x)
    positions, first = _positions(x, indices, checks)
    return xp.scatter(x, positions, values, combine, first)


rule("index.Tensor")(partial(_index, True))
rule("_unsafe_index")(partial(_index, False))
rule("index_put.default")(partial(_index_put, True))
rule("_unsafe_index_put")(partial(_index_put, False))


@rule("take")
def take(x: Array, index: Array) -> Array:
    return _index(True, x.flatten(), [index])


@rule("put")
def put(x: Array, index: Array, source: Array, accumulates: bool) -> Array:
    written = _index_put(True, x.flatten(), [index.flatten()], source.flatten(), accumulates)
    return written.reshape(x.shape)


# Scatters

_REDUCTIONS = {
    **dict.fromkeys(("sum", "add", "mean"), xp.SUM),
    **dict.fromkeys(("prod", "multiply"), xp.PRODUCT),
    "amax": xp.MAX,
    "amin": xp.MIN,
}


def _reduced(write: Write, x: Array, updates: Array, name: str, include_self: bool) -> Array:
    """Scatters through `write`, with the reduction `name` if there is one."""
    if not name:
        return write(x, updates=updates)
    how, x = _REDUCTIONS[name], x.widened()
    if not include_self:
        x = write(x, updates=xp.asarray(how.identity(x.dtype), x.dtype))
    totals = write(x, updates=updates.to(x.dtype), combine=how.combine)
    if name != "mean":
        return totals
    starts = xp.full(x.shape, include_self, I64)
    counts = write(starts, updates=xp.asarray(1, I64), combine=how.combine)
    counts = xp.maximum(counts, 1).to(x.dtype)
    return xp.floor_divide(totals, counts) if x.dtype.is_integer else totals / counts


@rule("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", "scatter_reduce")
def scatter(
    x: Array, dim: int, index: Array, source: Operand, reduce: str = "", include_self: bool = True
) -> Array:
    """Computes x[index[i, j], j] = source[i, j], for the dimension 0."""
    if 0 in index.shape:
        return x
    target, index = _along(x, dim, index)
    updates = xp.asarray(source, x.dtype)
    updates = xp.strided_slice(updates, [0] * index.rank, index.shape) if updates.rank else updates

    write = partial(xp.put_along, positions=index, axis=dim)
    return _reduced(write, target, updates, reduce, include_self)


rule("scatter_add.default")(lambda x, dim, index, source: scatter(x, dim, index, source, "sum"))


@rule("index_reduce", "index_copy.default")
def index_reduce(
    x: Array, dim: int, index: Array, source: Array, reduce: str = "", include_self: bool = True
) -> Array:
    """Computes x[index[i]] = source[i], for the dimension 0."""
    target, index = _along(x, dim, index)

    write = partial(xp.put, positions=index, axis=dim)
    return _reduced(write, target, source, reduce, include_self)


@rule("index_add.default")
def index_add(x: Array, dim: int, index: Array, source: Array, alpha: Any = 1) -> Array:
    scaled = source.widened() * xp.asarray(alpha, xp.working_type(x.dtype))
    return index_reduce(x, dim, index, scaled, "sum")


# Masks


@rule("nonzero")
def nonzero(x: Array) -> Array:
    found = xp.flatnonzero(x.to(BOOL))
    return xp.stack(xp.unravel(found, x.shape), 1) if x.rank else xp.full([found.size, 0], 0, I64)


@rule("nonzero_static")
def nonzero_static(x: Array, size: Size, fill_value: int = -1) -> Array:
    found = xp.flatnonzero(x.to(BOOL), size, -1)
    return xp.where(found.unsqueeze(1) < 0, fill_value, xp.stack(xp.unravel(found, x.shape), 1))


@rule("masked_select")
def masked_select(x: Array, mask: Array) -> Array:
    x, mask = xp.broadcast_all(x, mask)
    return xp.take(x.flatten(), xp.flatnonzero(mask), 0)


@rule("masked_scatter")
def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    x, mask = xp.broadcast_all(x, mask)
    ones = mask.flatten().to(I64)
    message = "masked_scatter needs {0} elements, and its source has {1}"
    xp.check(xp.total(ones) <= source.size, message, xp.total(ones), source.size)
    taken = xp.take(source.flatten(), xp.accumulate(xp.SUM, ones, 0) - 1, 0)
    return xp.where(mask, taken.reshape(x.shape), x)


@rule("masked_scatter_backward")
def masked_scatter_backward(call: Call, gradient: Array, mask: Array, _: Any) -> Array:
    found = xp.flatnonzero(mask.broadcast(gradient.shape), xp.count(call.shape), -1)
    return xp.where(found < 0, 0, xp.take(gradient.flatten(), found, 0)).reshape(call.shape)


@rule("repeat_interleave.Tensor")
def repeat_interleave(times: Array, output_size: Size | None = None) -> Array:
    """Returns each index i, repeated times[i] times."""
    times = times.to(I64)
    total = xp.total(times)
    message = "repeat_interleave has a negative count"
    xp.check(xp.all_of(times >= 0), message, at_once=output_size is None)
    if output_size is not None:
        xp.check(total.eq(output_size), "repeat_interleave gives {0}, not {1}", total, output_size)
    steps = xp.iota([xp.as_size(total) if output_size is None else output_size])
    return xp.searchsorted(xp.accumulate(xp.SUM, times, 0), steps, after_equals=True)
