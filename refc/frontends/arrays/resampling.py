"""This module interpolates along an axis. Each result is a weighted sum of a few taps."""

import functools
import operator

from refc.frontends.arrays.core import Array, where
from refc.frontends.arrays.functions import maximum
from refc.frontends.arrays.indexing import take
from refc.frontends.arrays.movement import unstack
from refc.frontends.arrays.reductions import total
from refc.frontends.arrays.sizes import Symbolic

BICUBIC_SLOPE = -0.75  # This is the usual slope of Keys' kernel in PyTorch and in ONNX.
_MAX_UNROLLED_TAPS = 4  # A cubic kernel has this many. So few are summed without a reduction.


def triangle(distance: Array) -> Array:
    return maximum(1 - abs(distance), 0)


def cubic(a: float, distance: Array) -> Array:
    """Evaluates Keys' cubic kernel, whose slope at 1 is `a`."""
    x = abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return where(x < 1, near, where(x < 2, far, 0))


def resample(x: Array, axis: int, positions: Array, weights: Array) -> Array:
    """`positions` and `weights` have a row of taps for each result along `axis`."""
    axis %= x.rank

    def term(at: Array, weight: Array) -> Array:
        taps = take(x, at, axis)
        weight = weight.broadcast(taps.shape, range(axis, axis + at.rank))
        return where(weight.eq(0), 0, taps * weight)  # An infinity with no weight adds nothing.

    if isinstance(count := positions.shape[1], Symbolic) or not 0 < count <= _MAX_UNROLLED_TAPS:
        return total(term(positions, weights), axis + 1)
    return functools.reduce(operator.add, map(term, unstack(positions, 1), unstack(weights, 1)))
