"""This module samples [batch, channel, ...] at the points of a grid, from -1 to 1 on each axis."""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import add, and_, mul
from typing import Any, NamedTuple

from refc.dialects.core.types import I64
from refc.frontends.arrays.core import Array, asarray, full, where
from refc.frontends.arrays.functions import floor, minimum, rint
from refc.frontends.arrays.indexing import gather
from refc.frontends.arrays.movement import unstack
from refc.frontends.arrays.resampling import BICUBIC_SLOPE, cubic
from refc.frontends.arrays.sizes import Size

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


class _Tap(NamedTuple):
    """Describes one input position that the samples read, along one dimension."""

    position: Array
    weight: Array
    slope: Array  # This is the derivative of the weight by the grid's coordinate.


def _cubic_slope(a: float, distance: Array) -> Array:
    x = abs(distance)
    slope = where(x < 1, (3 * (a + 2) * x - 2 * (a + 3)) * x, ((3 * x - 10) * x + 8) * a)
    return where(distance < 0, -slope, slope)


def _padded(x: Array, size: Size, padding: int, aligns_corners: bool) -> tuple[Array, Array]:
    """Returns where a coordinate reads under the padding mode, and the derivative of that."""
    slope, last = full(x.shape, 1, x.dtype), asarray(size - 1, x.dtype)
    if padding == REFLECTION:
        edge, span = (0.0, last) if aligns_corners else (-0.5, last + 1)
        rest, is_back = abs(x - edge) % span, (floor(abs(x - edge) / span) % 2).eq(1)
        slope = where((x < edge).ne(is_back), -slope, slope)
        x = where(span > 0, where(is_back, span - rest, rest) + edge, 0)
    if padding == ZEROS:
        return x, slope
    return where(x > 0, minimum(x, last), 0), where((x > 0) & (x < last), slope, 0)


def _taps(
    coordinate: Array, size: Size, mode: int, padding: int, aligns_corners: bool
) -> list[_Tap]:
    half = asarray(size - 1 if aligns_corners else size, coordinate.dtype) / 2
    x = (coordinate + 1) * half - (0 if aligns_corners else 0.5)
    if mode == BICUBIC:
        return [
            _Tap(
                _padded(at, size, padding, aligns_corners)[0],
                cubic(BICUBIC_SLOPE, x - at),
                _cubic_slope(BICUBIC_SLOPE, x - at) * half,
            )
            for at in (floor(x) + n for n in (-1, 0, 1, 2))
        ]
    x, slope = _padded(x, size, padding, aligns_corners)
    if mode == NEAREST:
        return [_Tap(rint(x), full(x.shape, 1, x.dtype), slope * 0)]
    low = floor(x)
    return [_Tap(low, low + 1 - x, -slope * half), _Tap(low + 1, x - low, slope * half)]


def corners(x: Array, grid: Array, *options: Any) -> Iterator[tuple[Any, dict[int, Array], Array]]:
    """Yields each choice of a tap on every axis, its positions, and whether they are inside."""
    coordinates = reversed(unstack(grid.widened(), -1))
    axes = [_taps(at, size, *options) for at, size in zip(coordinates, x.shape[2:], strict=True)]
    for taps in product(*axes):
        pairs = zip(taps, x.shape[2:], strict=True)
        is_inside = reduce(and_, ((tap.position >= 0) & (tap.position < n) for tap, n in pairs))
        positions = (where(is_inside, tap.position, -1).to(I64) for tap in taps)
        yield taps, dict(enumerate(positions, 2)), is_inside


def read(x: Array, positions: dict[int, Array], is_inside: Array) -> Array:
    """Gathers the taps with the channels first, so that their weights broadcast."""
    return where(is_inside, gather(x, positions, first=1, batch_axes=[0]).widened(), 0)


def grid_sample(x: Array, grid: Array, *options: Any) -> Array:
    """The options are the mode, the padding, and whether -1 and 1 are the corners' centres."""
    terms = (
        read(x, positions, is_inside) * reduce(mul, (tap.weight for tap in taps))
        for taps, positions, is_inside in corners(x, grid, *options)
    )
    total: Array = reduce(add, terms)
    return total.swap(0, 1)
