"""Special functions to 30 digits or more, by slow and plain methods, to fit polynomials to."""

import math
from decimal import Decimal
from fractions import Fraction
from functools import cache
from statistics import NormalDist

from refc.dialects.scalar.formulas.floats import PI

_SHIFT = 40  # from here on, the asymptotic series of the gamma function are good enough
_ORDERS = range(2, 32, 2)


def _decimal(value: Fraction) -> Decimal:
    return Decimal(value.numerator) / value.denominator


@cache
def bernoulli(n: int) -> Fraction:
    if n == 0:
        return Fraction(1)
    return -sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction(0)) / (n + 1)


def scaled_erfc(x: Decimal) -> Decimal:
    """exp(x^2) erfc(x), by a series for small x and by a continued fraction for large."""
    root_pi = _decimal(PI).sqrt()
    if x > 3:
        fraction = x
        for n in range(400, 0, -1):
            fraction = x + n / (2 * fraction)
        return 1 / (fraction * root_pi)
    term, total = x, Decimal(0)
    for n in range(1, 200):
        term, total = term * 2 * x * x / (2 * n + 1), total + term
    return (x * x).exp() - 2 * total / root_pi


def inverse_erfc(tail: Decimal) -> Decimal:
    """A step of Newton's method from the quantile of the normal distribution."""
    x = Decimal(-NormalDist().inv_cdf(float(tail) / 2) / math.sqrt(2))
    return x + (scaled_erfc(x) - tail * (x * x).exp()) * _decimal(PI).sqrt() / 2


def lgamma(x: Decimal) -> Decimal:
    """Stirling's series, further to the right."""
    far = x + _SHIFT
    series = sum(_decimal(bernoulli(n)) / (n * (n - 1) * far ** (n - 1)) for n in _ORDERS)
    stirling = (far - Decimal("0.5")) * far.ln() - far + _decimal(2 * PI).ln() / 2 + series
    return stirling - math.prod((x + k for k in range(1, _SHIFT)), start=x).ln()


def digamma(x: Decimal) -> Decimal:
    far = x + _SHIFT
    series = sum(_decimal(bernoulli(n)) / (n * far**n) for n in _ORDERS)
    return far.ln() - 1 / (2 * far) - series - sum(1 / (x + k) for k in range(_SHIFT))


def bessel_i1e(x: Decimal) -> Decimal:
    """exp(-x) I1(x), by the power series for small x and by the asymptotic one for large."""
    total = Decimal(0)
    if x > 50:
        term = 1 / (2 * _decimal(PI) * x).sqrt()
        for k in range(1, 60):
            term, total = term * ((2 * k - 1) ** 2 - 4) / (8 * k * x), total + term
        return total
    term = x / 2 * (-x).exp()
    for k in range(1, 120):
        term, total = term * x * x / (4 * k * (k + 1)), total + term
    return total
