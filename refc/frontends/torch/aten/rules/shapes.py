"""Lowers the ops that reshape, slice, join and pad. PyTorch has worked out each result's shape."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Operand, Size, Sizes
from refc.frontends.torch.aten.registry import Call, rule


@rule("alias", "detach", "clone", "lift", "lift_fresh", "lift_fresh_copy", "detach_copy")
@rule("prims.view_of", "prims.clone", "prims.copy_strided")
def same(x: Array, *_: Any) -> Array:
    return x


@rule("view.default", "_unsafe_view", "_reshape_copy", "squeeze", "unsqueeze")
@rule("prims.reshape", "prims.squeeze", "prims.collapse", "prims.collapse_view", "prims.split_dim")
def reshape(call: Call, x: Array, *_: Any) -> Array:
    return x.reshape(call.shape)


@rule("view.dtype", "prims.view_of_dtype")
def view_dtype(call: Call, x: Array, _: Any) -> Array:
    """Reinterprets the same bytes as another dtype."""
    if x.dtype.kind in "bc" or call.dtype.kind in "bc":
        raise xp.Unsupported("is not supported for booleans or complex numbers")
    if call.dtype.bits > x.dtype.bits:
        x = x.reshape((*call.shape, call.dtype.bits // x.dtype.bits))
    return xp.bitcast(x, call.dtype).reshape(call.shape)


rule("permute", "prims.transpose")(lambda x, order: x.permute(order))
rule("transpose.int")(lambda x, first, second: x.swap(first, second) if x.rank else x)
rule("t")(lambda x: x.swap() if x.rank == 2 else x)
rule("expand")(lambda call, x, _: x.broadcast(call.shape))
rule("prims.broadcast_in_dim")(lambda call, x, _, dims: x.broadcast(call.shape, dims))
rule("flip", "prims.rev")(xp.flip)


def _start(start: Size | None, size: Size) -> Size:
    """Wraps a negative start. `strided_slice` clamps one that lies past the end."""
    return 0 if start is None else xp.max_size(xp.wrap_negative(start, size), 0)


def _learn_offset(call: Call, dim: int, first: Size) -> None:
    """Records the storage offset, for which PyTorch has a symbol if data decide a view's start."""
    symbols, offset = call.scope.symbols, call.examples[0].storage_offset()
    source = call.argument_examples[0]
    before, stride = source.storage_offset(), source.stride(dim)
    if not symbols.knows(offset) and symbols.knows(before) and symbols.knows(stride):
        symbols.learn(offset, symbols.value_of(before) + first * symbols.value_of(stride))


@rule("slice.Tensor", "slice_copy")
def slice_(
    call: Call, x: Array, dim: int, start: Size | None, end: Size | None, step: Size
) -> Array:
    size, first = x.shape[dim], _start(start, x.shape[dim])
    _learn_offset(call, dim, xp.min_size(first, size))
    if call.scope.symbols.knows(call.examples[0].shape[dim]):
        return xp.narrow(x, dim, first, call.shape[dim], step)
    last = size if end is None else xp.min_size(_start(end, size), size)
    return xp.narrow(x, dim, first, xp.max_size(last - first + step - 1, 0) // step, step)


@rule("select.int", "select_copy")
def select(call: Call, x: Array, dim: int, index: Size) -> Array:
    _learn_offset(call, dim, first := _position(index, x.shape[dim]))
    return xp.select(x, dim, first)


def _position(index: Size, size: Size) -> Size:
    if not xp.is_static(index):
        at = xp.asarray(index, I64)
        xp.check((at >= -size) & (at < size), "the index {0} is out of range in {1}", index, size)
    return xp.wrap_negative(index, size)


@rule("split.Tensor", "split_with_sizes", "unsafe_split.Tensor", "unsafe_split_with_sizes")
def split(call: Call, x: Array, _: Any, dim: int) -> list[Array]:
    lengths = [shape[dim] for shape in call.shapes]
    starts = accumulate(lengths, initial=0)
    return [xp.narrow(x, dim, start, n) for start, n in zip(starts, lengths, strict=False)]


@rule("unbind.int")
def unbind(call: Call, x: Array, dim: int) -> list[Array]:
    return [xp.select(x, dim, n) for n in range(len(call.examples))]


@rule("slice_scatter")
def slice_scatter(x: Array, part: Array, dim: int, start: Size | None, _: Any, step: Size) -> Array:
    part, first = part.to(x.dtype), _start(start, x.shape[dim])
    if part.shape == x.shape or 0 in part.shape:
        return x if 0 in part.shape else part
    if step != 1:
        return xp.put(x, xp.iota([part.shape[dim]]) * step + first, dim, part)
    return xp.update_slice(x, part, xp.replaced([0] * x.rank, dim, first))


@rule("select_scatter")
def select_scatter(x: Array, part: Array, dim: int, index: Size) -> Array:
    return slice_scatter(x, part.unsqueeze(dim), dim, _position(index, x.shape[dim]), None, 1)


@rule("cat", "prims.cat")
def cat(call: Call, parts: Sequence[Array], dim: int) -> Array:
    """An empty vector may be joined to anything."""
    return xp.concatenate([x.to(call.dtype) for x in parts if x.shape != (0,)], dim)


rule("stack")(lambda call, parts, dim: xp.stack([x.to(call.dtype) for x in parts], dim))


@rule("repeat")
def repeat(call: Call, x: Array, times: Sizes) -> Array:
    sizes = (1,) * (len(times) - x.rank) + x.shape
    paired = [size for pair in zip(times, sizes, strict=True) for size in pair]
    return x.broadcast(paired, range(1, len(paired), 2)[len(times) - x.rank :]).reshape(call.shape)


@rule("roll")
def roll(x: Array, shifts: Sizes, dims: Sequence[int]) -> Array:
    if not dims or not x.rank:
        return roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        moved = shift - size * xp.floor_divide_sizes(shift, size)
        parts = xp.narrow(x, dim, size - moved, moved), xp.narrow(x, dim, 0, size - moved)
        x = xp.concatenate(parts, dim).with_shape(x.shape)
    return x


@rule("constant_pad_nd")
def constant_pad(x: Array, padding: Sizes, value: Operand) -> Array:
    """The paddings start with the last dimension's."""
    return xp.pad(x, padding[-2::-2], padding[::-2], value)


rule("tril")(lambda x, diagonal: xp.where(xp.diagonal_offsets(x.shape) <= diagonal, x, 0))
rule("triu")(lambda x, diagonal: xp.where(xp.diagonal_offsets(x.shape) >= diagonal, x, 0))


def _diagonal(x: Array, length: Size, offset: Size, first: int, second: int) -> dict[int, Array]:
    steps, above, below = xp.iota([length]), xp.max_size(offset, 0), xp.max_size(-offset, 0)
    return {first % x.rank: steps + below, second % x.rank: steps + above}


@rule("diagonal.default")
def diagonal(call: Call, x: Array, *which: Any) -> Array:
    return xp.gather(x, _diagonal(x, call.shape[-1], *which), first=x.rank - 2)


@rule("diagonal_scatter")
def diagonal_scatter(x: Array, part: Array, *which: Any) -> Array:
    return xp.scatter(x, _diagonal(x, part.shape[-1], *which), part.to(x.dtype), first=x.rank - 2)


@rule("unfold")
def unfold(call: Call, x: Array, dim: int, size: Size, step: Size) -> Array:
    if not x.rank:
        return x.reshape(call.shape)
    dim %= x.rank
    shape = call.shape[dim], size
    return xp.take(x, xp.iota(shape, 0) * step + xp.iota(shape, 1), dim).move(dim + 1, -1)
