"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function."""

import math
from decimal import Decimal, localcontext
from functools import cache

from refc.dialects.core.types import F64
from refc.dialects.scalar.expression import Scalar, apply, constant, fma, maximum, select
from refc.dialects.scalar.formulas import precise
from refc.dialects.scalar.formulas.elementary import exp, log, power
from refc.dialects.scalar.formulas.fitting import DIGITS, Precise, fitted
from refc.dialects.scalar.formulas.floats import (
    at_least,
    first_of,
    is_infinite,
    is_odd,
    is_whole,
    polynomial,
    split,
)
from refc.dialects.scalar.formulas.precise import bernoulli

_FAR = 8  # from here on, asymptotic series are good to the last place
_ORDERS = range(2, 24, 2)
_CENTRE = 3  # x from 1 to _FAR becomes t = (x - centre) / (x + centre), about 0


def _x_at(t: Decimal) -> Decimal:
    return _CENTRE * (1 + t) / (1 - t)


def _near(x: Scalar, function_of_t: Precise) -> Scalar:
    return fitted((x - _CENTRE) / (x + _CENTRE), function_of_t, -0.5, 0.46, 27)


def _off_whole(x: Scalar) -> Scalar:
    return x - apply("round_even", x)


def _sine_of_half_turns(r: Scalar) -> Scalar:
    """sin(pi r) / pi, for r within 1/2."""
    terms = ((-(math.pi**2)) ** n / math.factorial(2 * n + 1) for n in range(12))
    return r * polynomial(r * r, terms)


def _lgamma_without_zeros(t: Decimal) -> Decimal:
    x = _x_at(t)
    return precise.lgamma(x) / ((x - 1) * (x - 2))


@at_least(F64)
def lgamma(x: Scalar) -> Scalar:
    """log |gamma(x)|. Below 1 it steps up, and below 0 it reflects."""
    size = abs(x)
    is_small, logarithm = size < 1, log(size)
    zeros = (size - 1) * select(is_small, size, size - 2) + 0  # never -0
    near = zeros * _near(select(is_small, size + 1, size), _lgamma_without_zeros)
    series = polynomial(1 / (x * x), (bernoulli(n) / (n * (n - 1)) for n in _ORDERS)) / size
    far = fma(size - 0.5, logarithm - 1, series + (math.log(2 * math.pi) - 1) / 2)
    right = first_of((is_small, near - logarithm), (size < _FAR, near), otherwise=far)
    left = -log(_sine_of_half_turns(abs(_off_whole(x)))) - logarithm - right
    is_pole = (x <= 0) & is_whole(x)
    return first_of((is_pole | is_infinite(x), math.inf), (x < 0, left), otherwise=right)


@cache
def _digamma_root() -> Decimal:
    """The one above 0, by the secant method."""
    with localcontext(prec=DIGITS):
        old, new = Decimal("1.46"), Decimal("1.47")
        for _ in range(7):
            height = precise.digamma(new)
            old, new = new, new - height * (new - old) / (height - precise.digamma(old))
        return new


def _digamma_without_zero(t: Decimal) -> Decimal:
    x = _x_at(t)
    return precise.digamma(x) * x / (x - _digamma_root())


@at_least(F64)
def digamma(x: Scalar) -> Scalar:
    """Below 1 it steps up, and below 0 it reflects. The poles give NaN."""
    y = first_of((x < 0, 1 - x), (x < 1, 1 + x), otherwise=x)
    root, root_low = split(_digamma_root(), F64, 2)
    near = (y - root - root_low) / y * _near(y, _digamma_without_zero)
    series = polynomial(1 / (y * y), (bernoulli(n) / n for n in _ORDERS))
    value = select(y < _FAR, near, log(y) - (0.5 + series / y) / y)
    r = _off_whole(x)
    cotangent = math.pi * _sine_of_half_turns(0.5 - abs(r)) / _sine_of_half_turns(r)
    return first_of(
        ((x <= 0) & is_whole(x), math.nan),
        (x < 0, value - cotangent),
        (x < 1, value - 1 / x),
        otherwise=value,
    )


def _zeta_tail(x: Scalar, q: Scalar, unit: Scalar) -> Scalar:
    """Euler and Maclaurin's estimate of the terms from a q that is far from 0."""
    series, decay = constant(0, F64), 1 / (q * q)
    for n in reversed(_ORDERS):
        ratio = (x + (n - 1)) * (x + n) * decay
        series = fma(series, ratio, float(bernoulli(n) / math.factorial(n)))
    first = power(q / unit, -x)
    return select(first.eq(0), 0, first * (q / (x - 1) + fma(series, x / q, 0.5)))


def _zeta(x: Scalar, q: Scalar, unit: Scalar) -> Scalar:
    """The sum of ((q + k) / unit)^-x over all k: one by one near 0, and by estimates elsewhere."""
    start = maximum(q, q - apply("floor", q) - _FAR)
    total = _zeta_tail(x, start + 2 * _FAR, unit)
    for k in reversed(range(2 * _FAR)):
        total = total + power((start + k) / unit, -x)
    skipped = _zeta_tail(x, q, unit) - _zeta_tail(x, start, unit)
    is_pole = (q <= 0) & is_whole(q)
    return first_of(
        (x.eq(1), math.inf),
        ((x < 1) | ((q <= 0) & ~is_whole(x)) | (is_pole & is_odd(x)), math.nan),
        (is_pole, math.inf),
        (q.eq(math.inf) & (x > 1), 0),
        (q < -_FAR, total + skipped),
        otherwise=total,
    )


@at_least(F64)
def zeta(x: Scalar, q: Scalar) -> Scalar:
    return _zeta(x, q, constant(1, F64))


@at_least(F64)
def polygamma(n: Scalar, x: Scalar) -> Scalar:
    """(-1)^(n + 1) n! zeta(n + 1, x). A large n! joins the terms, lest it overflow."""
    is_large, log_factorial = n > 12, lgamma(n + 1)
    factorial = select(is_large, 1, apply("round_even", exp(log_factorial)))
    value = factorial * _zeta(n + 1, x, select(is_large, exp(log_factorial / (n + 1)), 1))
    return first_of(
        ((n < 0) | ~is_whole(n), math.nan),
        (n.eq(0), digamma(x)),
        (is_odd(n), value),
        otherwise=-value,
    )
