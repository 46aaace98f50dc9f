"""This module bounds the values of an index, so that bounds checks can be dropped."""

import math

from refc.dialects.scalar.expression import TRUE, Apply, Index, Linear, Loop, Scalar

_MAX_DEPTH = 8  # Shared nodes are visited once for each use, so a deeper search could explode.


def bounds(x: Scalar, depth: int = _MAX_DEPTH) -> tuple[float, float]:
    """Returns the least and the greatest value that `x` can take, or infinities where unknown."""
    if x.known is not None:
        return x.known, x.known
    if isinstance(x, Loop):
        return 0, math.inf if x.size.known is None else max(x.size.known - 1, 0)
    if isinstance(x, Linear):
        ranges = [
            sorted(factor * bound for bound in bounds(term, depth))
            for term, factor in zip(x.args, x.factors, strict=True)
        ]
        return x.offset + sum(r[0] for r in ranges), x.offset + sum(r[1] for r in ranges)
    if isinstance(x, Apply) and x.primitive in ("min", "max", "div", "rem") and depth:
        (low, high), (other_low, other_high) = (bounds(arg, depth - 1) for arg in x.args)
        if x.primitive in ("min", "max"):
            choose = min if x.primitive == "min" else max
            return choose(low, other_low), choose(high, other_high)
        if low >= 0 and 0 < other_low == other_high:
            quotient = high if high == math.inf else high // other_low
            return 0, quotient if x.primitive == "div" else other_low - 1
    return -math.inf, math.inf


def within(index: Index, size: Index) -> Scalar:
    """Returns the test `0 <= index < size`, without the halves that always hold."""
    if isinstance(index, Loop) and index.size is size:
        return TRUE
    low, high = bounds(index)
    is_below = size.known is not None and high < size.known
    return (TRUE if low >= 0 else index >= 0) & (TRUE if is_below else index < size)
