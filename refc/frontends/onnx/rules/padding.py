"""Lowers `Pad`, and the ops that move blocks between the channels and the image."""

from collections.abc import Callable

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.onnx.folding import ints_of, sizes_of
from refc.frontends.onnx.operands import chosen, scalar
from refc.frontends.onnx.registry import rule


def _reflected(at: Array, length: Size) -> Array:
    period = xp.max_size(2 * (length - 1), 1)
    return length - 1 - abs(abs(at) % period - (length - 1))


# Each mode maps a position, which may be outside the input, to the one that it copies.
_SOURCES: dict[str, Callable[[Array, Size], Array] | None] = {
    "constant": None,
    "edge": lambda at, length: xp.clip(at, 0, length - 1),
    "wrap": lambda at, length: xp.mod(at, xp.asarray(length, I64)),
    "reflect": _reflected,
}


@rule("Pad")
def pad(x: Array, pads: Array, value: Array | None, axes: Array | None, *, mode: str) -> Array:
    listed = range(x.rank) if axes is None else ints_of(axes, "axes")
    if len(amounts := sizes_of(pads)) != 2 * len(listed):
        raise xp.Unsupported(f"needs two pads for each of {len(listed)} axes")
    low, high = list[Size]([0] * x.rank), list[Size]([0] * x.rank)
    for n, d in enumerate(listed):
        low[d], high[d] = amounts[n], amounts[len(listed) + n]
    if (source := chosen("mode", mode, _SOURCES)) is None:
        return xp.pad(x, low, high, 0 if value is None or value.size == 0 else scalar(value))
    for d, (before, after) in enumerate(zip(low, high, strict=True)):
        if (before, after) != (0, 0):
            # A negative pad crops, and only what is left is copied.
            first = xp.max_size(-before, 0)
            kept = x.shape[d] - first - xp.max_size(-after, 0)
            positions = xp.iota([before + x.shape[d] + after]) - xp.max_size(before, 0)
            x = xp.take(x, source(positions, kept) + first, d)
    return x


_IS_DEPTH_LAST = {"DCR": True, "CRD": False}


@rule("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if chosen("mode", mode, _IS_DEPTH_LAST):
        blocks = x.reshape([batch, *block, depth, height, width]).permute([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([batch, depth, *block, height, width]).permute([0, 1, 4, 2, 5, 3])
    return blocks.reshape([batch, depth, height * blocksize, width * blocksize])


@rule("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, depth, rows, columns = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.reshape([batch, depth, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if chosen("mode", mode, _IS_DEPTH_LAST) else [0, 1, 3, 5, 2, 4]
    return blocks.permute(order).reshape([batch, depth * blocksize**2, rows, columns])
