"""This module bounds the values of an index, so that bounds checks can be dropped."""

import math

from refc.dialects.core.types import INDEX
from refc.dialects.scalar.expression import (
    TRUE,
    Apply,
    Index,
    Linear,
    Loop,
    Scalar,
    apply,
    linear,
    terms_of,
)
from refc.dialects.scalar.primitives import COMPARISONS

_MAX_DEPTH = 8  # Shared nodes are visited once for each use, so a deeper search could explode.
_MAX_UNWRAPPED = 2**60  # Sums and differences of a few indices below this do not wrap.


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


def simplified_by_bounds(node: Scalar) -> Scalar:
    """Folds a comparison, an extreme or a division of indices, as far as their bounds decide it."""
    if not isinstance(node, Apply) or len(node.args) != 2 or node.args[0].type is not INDEX:
        return node
    primitive, (x, y) = node.primitive, node.args
    if not all(abs(bound) < _MAX_UNWRAPPED for bound in (*bounds(x), *bounds(y))):
        return node
    low, high = map(int, bounds(x - y))
    if primitive in COMPARISONS:
        outcomes = {apply(primitive, n, 0) for n in (low, min(max(low, 0), high), high)}
        return outcomes.pop() if len(outcomes) == 1 else node
    if primitive in ("min", "max") and (high <= 0 or low >= 0):
        return x if (high <= 0) == (primitive == "min") else y
    if primitive in ("div", "rem") and (divisor := y.known or 0) > 0 and bounds(x)[0] >= 0:
        whole = linear((t, n // divisor) for t, n in terms_of(x)[0].items() if n % divisor == 0)
        whole += int(bounds(x - whole * divisor)[0]) // divisor
        rest = x - whole * divisor
        is_small = bounds(rest)[1] < divisor
        if primitive == "div":
            return whole if is_small else whole + rest // divisor
        return rest if is_small else rest % divisor
    return node


def divided_around(outer: Index, node: Scalar) -> Scalar:
    """Takes the loop `outer` out of a division: (32 i + j) / 8 is 4 i + j / 8.

    By a multiple of the loop's factor, it drops the rest: (32 i + j) / 64 is i / 2 if j < 32.
    """
    if not (isinstance(node, Apply) and node.primitive in ("div", "rem") and node.type is INDEX):
        return node
    (whole, divisor), factor = node.args, terms_of(node.args[0])[0].get(outer, 0)
    low, high = bounds(rest := whole - factor * outer)
    if factor <= 0 or (divisor.known or 0) <= 0 or low < 0:
        return node
    if (factor % divisor).known == 0:
        own = simplified_by_bounds(apply(node.primitive, rest, divisor))
        return own if node.primitive == "rem" else outer * (factor // divisor) + own
    is_coarse = node.primitive == "div" and (divisor % factor).known == 0 and high < factor
    return outer // (divisor // factor) if is_coarse else node
