"""Lowers the ops that read an image at fractional positions: `GridSample` and `DeformConv`."""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

from refc.dialects.core.types import F64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Window, grids
from refc.frontends.onnx.operands import chosen
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.rules.convolution import windows_of, with_bias

_MODES = {
    **dict.fromkeys(("linear", "bilinear"), grids.BILINEAR),
    **dict.fromkeys(("cubic", "bicubic"), grids.BICUBIC),
    "nearest": grids.NEAREST,
}
_PADDINGS = {"zeros": grids.ZEROS, "border": grids.BORDER, "reflection": grids.REFLECTION}


@rule("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Array:
    options = chosen("mode", mode, _MODES), chosen("padding_mode", padding_mode, _PADDINGS)
    wide = x.widened() if x.dtype.is_float else x.to(F64)
    return grids.grid_sample(wide, grid.to(wide.dtype), *options, bool(align_corners)).to(x.dtype)


@rule("DeformConv")
def deform_conv(
    x: Array,
    weight: Array,
    offsets: Array,
    bias: Array | None,
    mask: Array | None,
    *,
    group: int,
    offset_group: int,
    **window: Any,
) -> Array:
    """Interpolates each tap of each window, and then multiplies the taps by the weights."""
    (batch, channels, *image), (filters, depth, *taps) = x.shape, weight.shape
    rank, windows = len(image), windows_of(image, taps, **window)
    places = list(map(Window.positions, windows, image))
    shape = [batch, offset_group, *taps, *places]
    shifts = xp.unstack(offsets.widened().reshape([*shape[:-rank], rank, *places]), 2 + rank)
    sources = [
        shift + w.taps(length).swap().to(shift.dtype).broadcast(shape, [2 + d, 2 + rank + d])
        for d, (shift, w, length) in enumerate(zip(shifts, windows, image, strict=True))
    ]
    grouped = x.widened().reshape([batch, offset_group, channels // offset_group, *image])

    def corner(steps: Sequence[int]) -> Array:
        positions = [xp.floor(at) + step for at, step in zip(sources, steps, strict=True)]
        share = xp.asarray(1, grouped.dtype) if mask is None else mask.widened().reshape(shape)
        for at, source, length in zip(positions, sources, image, strict=True):
            share *= xp.where((at >= 0) & (at < length), xp.triangle(at - source), 0)
        return xp.gather(grouped, dict(enumerate(positions, 3)), 1, batch_axes=[0, 1]) * share

    patches = reduce(operator.add, map(corner, product((0, 1), repeat=rank))).move(0, 2)
    columns = patches.reshape([batch, group, depth * xp.count(taps), xp.count(places)])
    rows = weight.widened().reshape([group, filters // group, columns.shape[2]])
    return with_bias(xp.matmul(rows, columns).reshape([batch, filters, *places]), bias).to(x.dtype)
