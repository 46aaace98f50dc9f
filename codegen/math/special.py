"""The error function. Its polynomial is fitted here, so no coefficient is taken on trust."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache

from refc.codegen.math.exponential import exp
from refc.dialects.formulas.floats import PI, by_width, exact_product, polynomial, with_sign_of
from refc.dialects.scalar.expression import Scalar, apply, fma, select

_CENTRE = 2  # x from 0 to infinity becomes t = (x - centre) / (x + centre) from -1 to 1


def _scaled_erfc(x: Decimal) -> Decimal:
    """exp(x^2) erfc(x), by a series for small x and by a continued fraction for large."""
    root_pi = (Decimal(PI.numerator) / PI.denominator).sqrt()
    if x > 3:
        fraction = x
        for n in range(400, 0, -1):
            fraction = x + n / (2 * fraction)
        return 1 / (fraction * root_pi)
    term, total = x, Decimal(0)
    for n in range(1, 200):
        term, total = term * 2 * x * x / (2 * n + 1), total + term
    return (x * x).exp() - 2 * total / root_pi


@cache
def _coefficients(count: int, limit: int) -> list[Decimal]:
    """Of the polynomial in t that equals (1 + 2x) exp(x^2) erfc(x) - 1 at Chebyshev's nodes."""
    with localcontext(prec=60):
        last = (limit - _CENTRE) / (limit + _CENTRE)
        spread = ((1 - math.cos(math.pi * (n + 0.5) / count)) / 2 for n in range(count))
        ts = [Decimal(f"{-1 + share * (last + 1):.6f}") for share in spread]
        xs = [_CENTRE * (1 + t) / (1 - t) for t in ts]
        differences = [(1 + 2 * x) * _scaled_erfc(x) - 1 for x in xs]
        for order in range(1, count):
            for n in range(count - 1, order - 1, -1):
                differences[n] = (differences[n] - differences[n - 1]) / (ts[n] - ts[n - order])
        powers: list[Decimal] = []  # Newton's form, multiplied out
        for t, difference in zip(reversed(ts), reversed(differences), strict=True):
            powers = [
                a - t * b for a, b in zip([difference, *powers], [*powers, Decimal(0)], strict=True)
            ]
        return powers


def erfc(x: Scalar) -> Scalar:
    limit = by_width(x, 11, 28)  # beyond it, the result is below the subnormals
    a = select(abs(x) > limit, limit, abs(x))
    fitted = polynomial((a - _CENTRE) / (a + _CENTRE), _coefficients(by_width(x, 11, 26), limit))
    square, lost = exact_product(a, a)
    decayed = exp(-square, -lost) / fma(a, 2, 1)
    tail = fma(fitted, decayed, decayed)
    return select(x < 0, 2 - tail, tail)


def erf(x: Scalar) -> Scalar:
    orders = range(by_width(x, 10, 18))
    terms = [
        Fraction((-1) ** n, math.factorial(n) * (2 * n + 1)) * 2 / math.sqrt(math.pi)
        for n in orders
    ]
    near_zero = fma(x, polynomial(x * x, [terms[0] - 1, *terms[1:]]), x)
    return select(abs(x) < 0.875, near_zero, with_sign_of(1 - apply("erfc", abs(x)), x))
