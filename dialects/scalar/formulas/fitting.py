"""Fits polynomials as a program is compiled, so that no coefficient is taken on trust."""

import math
from collections.abc import Callable
from decimal import Decimal, localcontext
from functools import cache

from refc.dialects.scalar.expression import Scalar
from refc.dialects.scalar.formulas.floats import polynomial

DIGITS = 60
Precise = Callable[[Decimal], Decimal]


def fitted(x: Scalar, function: Precise, low: float, high: float, count: int) -> Scalar:
    """A polynomial of `count` terms that is close to `function` from `low` to `high`."""
    middle = round(2 * (low + high)) / 4  # short, so that subtracting it is mostly exact
    return polynomial(x - middle if middle else x, coefficients(function, low, high, count, middle))


@cache
def coefficients(
    function: Precise, low: float, high: float, count: int, centre: float = 0
) -> list[Decimal]:
    """Of the polynomial in x - centre that equals `function` at Chebyshev's nodes."""
    with localcontext(prec=DIGITS):
        spread = ((1 - math.cos(math.pi * (n + 0.5) / count)) / 2 for n in range(count))
        xs = [Decimal(f"{low + share * (high - low):.6f}") for share in spread]
        differences = list(map(function, xs))
        for order in range(1, count):
            for n in range(count - 1, order - 1, -1):
                differences[n] = (differences[n] - differences[n - 1]) / (xs[n] - xs[n - order])
        powers: list[Decimal] = []  # Newton's form, multiplied out
        for x, difference in zip(reversed(xs), reversed(differences), strict=True):
            pairs = zip([difference, *powers], [*powers, Decimal(0)], strict=True)
            powers = [lower - (x - Decimal(centre)) * same for lower, same in pairs]
        return powers
