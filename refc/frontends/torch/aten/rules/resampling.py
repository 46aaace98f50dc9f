"""Lowers the ops that resize images, where PyTorch has no decomposition.

Each result is a weighted sum of a few inputs, its taps. A gradient goes back along the same taps.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from refc.dialects.core.types import I64, ElementType
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, Sizes
from refc.frontends.torch.aten.registry import rule

Kernel = Callable[[Array], Array]


def _lanczos(distance: Array) -> Array:
    x = distance * math.pi
    windowed = xp.where(abs(distance) < 3, 3 * xp.sin(x) * xp.sin(x / 3) / (x * x), 0)
    return xp.where(x.eq(0), 1, windowed)


class _Axis(NamedTuple):
    """Describes one dimension, which is resized from `length` inputs to `results` outputs."""

    length: Size
    results: Size
    aligns_corners: bool
    scale: float | None
    dtype: ElementType

    @property
    def step(self) -> Array:
        """Returns the distance between two results, counted in inputs."""
        length, count = (xp.asarray(n, self.dtype) for n in (self.length, self.results))
        if self.aligns_corners:
            return xp.where(count > 1, (length - 1) / (count - 1), 0)
        return xp.asarray(1 / self.scale, self.dtype) if self.scale else length / count

    def grid(self, taps: Size) -> tuple[Array, Array]:
        shape = self.results, taps
        return xp.iota(shape, 0, self.dtype), xp.iota(shape, 1, self.dtype)


# Taps are positions and weights, with a row for each result.
Taps = Callable[[_Axis], tuple[Array, Array]]


def _nearest(shift: float, axis: _Axis) -> tuple[Array, Array]:
    result, _ = axis.grid(1)
    return xp.floor((result + shift) * axis.step), xp.full(result.shape, 1, axis.dtype)


def _interpolating(reach: int, kernel: Kernel, axis: _Axis) -> tuple[Array, Array]:
    result, tap = axis.grid(2 * reach)
    source = result * axis.step if axis.aligns_corners else (result + 0.5) * axis.step - 0.5
    if reach == 1:  # A linear resize to the same size copies, whatever the scale.
        source = xp.where(xp.asarray(axis.length, I64).eq(axis.results), result, source)
    positions = xp.floor(source) + tap - (reach - 1)
    return positions, kernel(positions - source)


def _antialiased(reach: int, kernel: Kernel, axis: _Axis) -> tuple[Array, Array]:
    """The kernel widens with the step, and what lies outside the input has no weight."""
    widening = xp.maximum(axis.step, 1)
    most = math.ceil(1 / axis.scale) if axis.scale and not axis.aligns_corners else None
    most_step = axis.length // xp.max_size(axis.results - 1, 1) + 1 if most is None else most
    result, tap = axis.grid(xp.min_size(2 * reach * most_step + 2, axis.length))
    centre = (result + 0.5) * axis.step
    positions = xp.maximum(xp.trunc(centre - reach * widening + 0.5), 0) + tap
    weights = xp.where(positions < axis.length, kernel((positions - centre + 0.5) / widening), 0)
    total = xp.total(weights, 1, keep=True)
    return positions, xp.where(total.eq(0), weights, weights / total)


def _each_axis(
    taps: Taps, x: Array, lengths: Sizes, counts: Sizes, options: Sequence[Any]
) -> Iterator[tuple[int, Array, Array]]:
    """Yields the taps of each dimension. `options` may start with `align_corners`, then scales."""
    if not x.dtype.is_float:
        raise xp.Unsupported("is not supported for integers")
    aligns = len(options) > len(counts) and options[0]
    for d in range(-1, -len(counts) - 1, -1):
        axis = _Axis(lengths[d], counts[d], aligns, options[d], xp.working_type(x.dtype))
        positions, weights = taps(axis)
        yield d, xp.clip(positions.to(I64), 0, axis.length - 1), weights


def _resize(taps: Taps, x: Array, counts: Sizes, *options: Any) -> Array:
    for d, positions, weights in _each_axis(taps, x, x.shape, counts, options):
        x = xp.resample(x.widened(), d, positions, weights)
    return x


def _resize_backward(
    taps: Taps, gradient: Array, counts: Sizes, shape: Sizes, *options: Any
) -> Array:
    for d, positions, weights in _each_axis(taps, gradient, shape, counts, options):
        rows = gradient.widened().move(d, -1)
        shares, resized = rows.unsqueeze(-1) * weights, xp.replaced(rows.shape, -1, shape[d])
        gradient = xp.segment_sum(shares, positions, -1, resized).move(-1, d)
    return gradient


_linear = partial(_interpolating, 1, xp.triangle)
_ANTIALIASED: dict[str, Taps] = {
    "_upsample_bilinear2d_aa": partial(_antialiased, 1, xp.triangle),
    "_upsample_bicubic2d_aa": partial(_antialiased, 2, partial(xp.cubic, -0.5)),
    "_upsample_lanczos2d_aa": partial(_antialiased, 3, _lanczos),
}
_RESIZES: dict[str, Taps] = {
    **_ANTIALIASED,
    **{f"upsample_nearest{n}d": partial(_nearest, 0) for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": partial(_nearest, 0.5) for n in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), _linear),
    "upsample_bicubic2d": partial(_interpolating, 2, partial(xp.cubic, xp.BICUBIC_SLOPE)),
}
for _name, _taps in _ANTIALIASED.items():
    rule(f"{_name}.default")(partial(_resize, _taps))
for _name, _taps in _RESIZES.items():
    rule(f"{_name}_backward.default")(partial(_resize_backward, _taps))


@rule(*(f"replication_pad{n}d_backward" for n in (1, 2, 3)))
def replication_pad_backward(gradient: Array, x: Array, padding: Sizes) -> Array:
    for n, low in enumerate(padding[::2], 1):
        sources = xp.clip(xp.iota([gradient.shape[-n]]) - low, 0, x.shape[-n] - 1)
        shape = xp.replaced(gradient.shape, -n, x.shape[-n])
        gradient = xp.segment_sum(gradient, sources, -n, shape)
    return gradient
