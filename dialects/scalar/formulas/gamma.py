"""This module has the log of the gamma function, its derivatives, and Hurwitz's zeta function."""

import math

from refc.dialects.core.types import F64
from refc.dialects.scalar.expression import Scalar, apply, constant, fma, maximum, select
from refc.dialects.scalar.formulas.coefficients import BERNOULLI, DIGAMMA_ROOT, fitted
from refc.dialects.scalar.formulas.elementary import exp, log, power
from refc.dialects.scalar.formulas.floats import (
    at_least,
    first_of,
    is_infinite,
    is_odd,
    is_whole,
    polynomial,
    split,
)

_FAR = 8  # From here on, the asymptotic series are good to the last place.


def _mapped(x: Scalar) -> Scalar:
    """Maps 1 to `_FAR` on to about -1/2 to 1/2, where the polynomials are fitted."""
    return (x - 3) / (x + 3)


def _off_whole(x: Scalar) -> Scalar:
    return x - apply("round_even", x)


def _sinpi_over_pi(r: Scalar) -> Scalar:
    """Returns sin(pi r) / pi, for |r| up to 1/2."""
    terms = ((-(math.pi**2)) ** n / math.factorial(2 * n + 1) for n in range(12))
    return r * polynomial(r * r, terms)


@at_least(F64)
def lgamma(x: Scalar) -> Scalar:
    """Returns log |gamma(x)|. It uses the recurrence below 1, and reflection below 0."""
    size = abs(x)
    is_small, logarithm = size < 1, log(size)
    zeros = (size - 1) * select(is_small, size, size - 2) + 0  # Adding 0 avoids a -0.
    near = zeros * fitted("lgamma", _mapped(select(is_small, size + 1, size)))
    series = polynomial(1 / (x * x), (b / (n * (n - 1)) for n, b in BERNOULLI.items())) / size
    far = fma(size - 0.5, logarithm - 1, series + (math.log(2 * math.pi) - 1) / 2)
    right = first_of((is_small, near - logarithm), (size < _FAR, near), otherwise=far)
    left = -log(_sinpi_over_pi(abs(_off_whole(x)))) - logarithm - right
    is_pole = (x <= 0) & is_whole(x)
    return first_of((is_pole | is_infinite(x), math.inf), (x < 0, left), otherwise=right)


@at_least(F64)
def digamma(x: Scalar) -> Scalar:
    """Returns the derivative of lgamma, by the same recurrence and reflection. Poles give NaN."""
    y = first_of((x < 0, 1 - x), (x < 1, 1 + x), otherwise=x)
    root, root_low = split(DIGAMMA_ROOT, F64, 2)
    near = (y - root - root_low) / y * fitted("digamma", _mapped(y))
    series = polynomial(1 / (y * y), (b / n for n, b in BERNOULLI.items()))
    value = select(y < _FAR, near, log(y) - (0.5 + series / y) / y)
    r = _off_whole(x)
    cotangent = math.pi * _sinpi_over_pi(0.5 - abs(r)) / _sinpi_over_pi(r)
    return first_of(
        ((x <= 0) & is_whole(x), math.nan),
        (x < 0, value - cotangent),
        (x < 1, value - 1 / x),
        otherwise=value,
    )


def _zeta_tail(x: Scalar, q: Scalar, unit: Scalar) -> Scalar:
    """Sums the terms from a q that is far from 0, by the Euler-Maclaurin formula."""
    series, decay = constant(0, F64), 1 / (q * q)
    for n in reversed(BERNOULLI):
        ratio = (x + (n - 1)) * (x + n) * decay
        series = fma(series, ratio, float(BERNOULLI[n] / math.factorial(n)))
    first = power(q / unit, -x)
    return select(first.eq(0), 0, first * (q / (x - 1) + fma(series, x / q, 0.5)))


def _zeta(x: Scalar, q: Scalar, unit: Scalar) -> Scalar:
    """Sums ((q + k) / unit)^-x over all k: term by term near 0, and asymptotically elsewhere."""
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
    """Returns (-1)^(n + 1) n! zeta(n + 1, x). A large n! scales the terms, to avoid overflow."""
    is_large, log_factorial = n > 12, lgamma(n + 1)
    factorial = select(is_large, 1, apply("round_even", exp(log_factorial)))
    value = factorial * _zeta(n + 1, x, select(is_large, exp(log_factorial / (n + 1)), 1))
    return first_of(
        ((n < 0) | ~is_whole(n), math.nan),
        (n.eq(0), digamma(x)),
        (is_odd(n), value),
        otherwise=-value,
    )
