"""Lowers the ops that cut tensors apart and join them."""

from collections.abc import Sequence
from itertools import accumulate

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.arrays.sizes import SIZE_BITS
from refc.frontends.onnx.folding import constant_of, ints_of, simplified, sizes_of
from refc.frontends.onnx.indices import positions_in
from refc.frontends.onnx.registry import Node, rule
from refc.frontends.onnx.rules.shapes import axes_in

_FAR = 2 ** (SIZE_BITS + 1)  # This lies past the end of any tensor, but far from an overflow.


@rule("Concat")
def concat(*parts: Array, axis: int) -> Array:
    """An empty vector may be joined to anything, as in PyTorch, whose exports rely on that."""
    kept = [x for x in parts if x.shape != (0,)] or list(parts)
    return xp.concatenate(kept, *axes_in([axis], kept[0].rank))


@rule("Gather")
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    [axis] = axes_in([axis], x.rank)
    positions, known = positions_in(indices, x.shape[axis]), constant_of(indices)
    if known is None or known.size != 1 or x.shape[axis] == 0:
        return xp.take(x, positions, axis)
    # One constant index is a slice, which fuses with more than a gather does.
    part = xp.narrow(x, axis, xp.wrap_negative(int(known.item()), x.shape[axis]), 1)
    return part.reshape(xp.replaced(x.shape, axis, *indices.shape))


@rule("Slice")
def slice_(x: Array, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Array:
    firsts, limits = sizes_of(starts), sizes_of(ends)
    listed = list(range(len(firsts))) if axes is None else ints_of(axes, "axes")
    strides = [1] * len(firsts) if steps is None else ints_of(steps, "steps")
    if 0 in strides:
        raise xp.Unsupported("needs steps that are not 0")
    corner, shape, gaps = list[Size]([0] * x.rank), list(x.shape), [1] * x.rank
    backward = []
    for axis, start, end, step in zip(
        axes_in(listed, x.rank), firsts, limits, strides, strict=True
    ):
        gaps[axis] = min(abs(step), _FAR)
        low, high = _covered(start, end, x.shape[axis], step > 0)
        shape[axis] = simplified((xp.max_size(high - low, 0) + gaps[axis] - 1) // gaps[axis])
        corner[axis] = low
        if step < 0:
            corner[axis] = simplified(high - xp.max_size((shape[axis] - 1) * gaps[axis] + 1, 0))
            backward.append(axis)
    part = xp.strided_slice(x, corner, shape, gaps)
    return xp.flip(part, backward) if backward else part


def _covered(start: Size, end: Size, size: Size, is_forward: bool) -> tuple[Size, Size]:
    """Returns the range `low:high` that a slice passes over, in either direction."""

    def clamped(position: Size, least: int, greatest: Size) -> Size:
        near = simplified(xp.min_size(xp.max_size(position, -_FAR), _FAR))
        return simplified(xp.min_size(xp.max_size(xp.wrap_negative(near, size), least), greatest))

    if is_forward:
        return clamped(start, 0, size), clamped(end, 0, size)
    return clamped(end, -1, size - 1) + 1, clamped(start, 0, size - 1) + 1


@rule("Split")
def split_(
    node: Node, x: Array, split: Array | None, *, axis: int, num_outputs: int | None
) -> list[Array]:
    """Without lengths, the parts are equal, but for a shorter last one."""
    [axis], count = axes_in([axis], x.rank), num_outputs or len(node.outputs)
    if split is not None and split.size != 0:
        return cut(x, axis, sizes_of(split))
    length = (x.shape[axis] + count - 1) // count
    ends = [xp.min_size(length * n, x.shape[axis]) for n in range(count)] + [x.shape[axis]]
    return cut(x, axis, [ends[n + 1] - ends[n] for n in range(count)])


def cut(x: Array, axis: int, lengths: Sequence[Size]) -> list[Array]:
    """Cuts `x` into parts of the given lengths, which must add up to its size."""
    *starts, total = map(simplified, accumulate(lengths, initial=0))
    if total != (size := simplified(x.shape[axis])):
        if xp.is_static(total, size):
            raise xp.Unsupported(f"has parts that add up to {total}, not {size}")
        message = "the parts add up to {0}, not {1}"
        xp.check(xp.asarray(total, I64).eq(size), message, total, size, at_once=True)
    parts = zip(starts, map(simplified, lengths), strict=True)
    return [xp.narrow(x, axis, start, length) for start, length in parts]
