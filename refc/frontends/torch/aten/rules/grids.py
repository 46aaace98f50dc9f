"""Lowers `grid_sample` in two and three dimensions, and its gradients."""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import add, and_, mul
from typing import Any, NamedTuple

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.torch.aten.registry import rule
from refc.frontends.torch.aten.rules.resampling import BICUBIC_SLOPE, cubic

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Tap(NamedTuple):
    """Describes one input position that the samples read, along one dimension."""

    position: Array
    weight: Array
    slope: Array  # This is the derivative of the weight by the grid's coordinate.


def _cubic_slope(a: float, distance: Array) -> Array:
    x = abs(distance)
    slope = xp.where(x < 1, (3 * (a + 2) * x - 2 * (a + 3)) * x, ((3 * x - 10) * x + 8) * a)
    return xp.where(distance < 0, -slope, slope)


def _padded(x: Array, size: Size, padding: int, aligns_corners: bool) -> tuple[Array, Array]:
    """Returns where a coordinate reads under the padding mode, and the derivative of that."""
    slope, last = xp.full(x.shape, 1, x.dtype), xp.asarray(size - 1, x.dtype)
    if padding == _REFLECTION:
        edge, span = (0.0, last) if aligns_corners else (-0.5, last + 1)
        rest, is_back = abs(x - edge) % span, (xp.floor(abs(x - edge) / span) % 2).eq(1)
        slope = xp.where((x < edge).ne(is_back), -slope, slope)
        x = xp.where(span > 0, xp.where(is_back, span - rest, rest) + edge, 0)
    if padding == _ZEROS:
        return x, slope
    return xp.where(x > 0, xp.minimum(x, last), 0), xp.where((x > 0) & (x < last), slope, 0)


def _taps(
    coordinate: Array, size: Size, mode: int, padding: int, aligns_corners: bool
) -> list[_Tap]:
    half = xp.asarray(size - 1 if aligns_corners else size, coordinate.dtype) / 2
    x = (coordinate + 1) * half - (0 if aligns_corners else 0.5)
    if mode == _BICUBIC:
        return [
            _Tap(
                _padded(at, size, padding, aligns_corners)[0],
                cubic(BICUBIC_SLOPE, x - at),
                _cubic_slope(BICUBIC_SLOPE, x - at) * half,
            )
            for at in (xp.floor(x) + n for n in (-1, 0, 1, 2))
        ]
    x, slope = _padded(x, size, padding, aligns_corners)
    if mode == _NEAREST:
        return [_Tap(xp.rint(x), xp.full(x.shape, 1, x.dtype), slope * 0)]
    low = xp.floor(x)
    return [_Tap(low, low + 1 - x, -slope * half), _Tap(low + 1, x - low, slope * half)]


def _corners(x: Array, grid: Array, *options: Any) -> Iterator[tuple[Any, dict[int, Array], Array]]:
    """Yields each choice of a tap on every axis, its positions, and whether they are inside."""
    coordinates = reversed(xp.unstack(grid.widened(), -1))
    axes = [_taps(at, size, *options) for at, size in zip(coordinates, x.shape[2:], strict=True)]
    for taps in product(*axes):
        pairs = zip(taps, x.shape[2:], strict=True)
        is_inside = reduce(and_, ((tap.position >= 0) & (tap.position < n) for tap, n in pairs))
        positions = (xp.where(is_inside, tap.position, -1).to(I64) for tap in taps)
        yield taps, dict(enumerate(positions, 2)), is_inside


def _read(x: Array, positions: dict[int, Array], is_inside: Array) -> Array:
    """Gathers the taps with the channels first, so that their weights broadcast."""
    return xp.where(is_inside, xp.gather(x, positions, first=1, batch_axes=[0]).widened(), 0)


@rule("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Array, grid: Array, *options: Any) -> Array:
    terms = (
        _read(x, positions, is_inside) * reduce(mul, (tap.weight for tap in taps))
        for taps, positions, is_inside in _corners(x, grid, *options)
    )
    total: Array = reduce(add, terms)
    return total.swap(0, 1)


@rule("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(gradient: Array, x: Array, grid: Array, *options: Any) -> list[Array]:
    gradient = gradient.widened().swap(0, 1)
    d_x = xp.full(x.shape, 0, gradient.dtype)
    d_coordinates = [xp.full(grid.shape[:-1], 0, gradient.dtype)] * (x.rank - 2)
    for taps, positions, is_inside in _corners(x, grid, *options[:3]):
        shares = gradient * reduce(mul, (tap.weight for tap in taps))
        d_x = xp.scatter(d_x, positions, shares, add, first=1, batch_axes=[0])
        d_weight = xp.total(gradient * _read(x, positions, is_inside), 0)
        for d in range(len(taps)):
            factors = (tap.slope if n == d else tap.weight for n, tap in enumerate(taps))
            d_coordinates[d] += reduce(mul, factors, d_weight)
    return [d_x, xp.stack(d_coordinates[::-1], -1)]
