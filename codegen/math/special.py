"""This module has the error function and its complement."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction

from refc.codegen.math.exponential import exp, exp2_factors, short_exp2
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import Scalar, apply, fma, minimum, select
from refc.dialects.scalar.formulas.coefficients import LOG2_ERFC_1, fitted
from refc.dialects.scalar.formulas.floats import (
    by_width,
    exact_product,
    polynomial,
    with_sign_of,
)

_ERF_IS_ONE = 4  # From here on, erf rounds to 1 in f32.
_TAYLOR_TERMS = 18  # These reach the last place of an f64, where the series is used.


def erfc(x: Scalar, divide: Callable[[Scalar, Scalar], Scalar] = operator.truediv) -> Scalar:
    """Returns exp(-x^2) / (1 + 2x), times a polynomial in (x - 2) / (x + 2) that is near 1."""
    limit = by_width(x, 11, 28)  # Beyond this, the result is below the subnormals.
    a = select(abs(x) > limit, limit, abs(x))
    excess = fitted("erfc", divide(a - 2, a + 2))
    square, lost = exact_product(a, a)
    decayed = divide(exp(-square, -lost), fma(a, 2, 1))
    tail = fma(excess, decayed, decayed)
    return select(x < 0, 2 - tail, tail)


def erf_of_f32(x: Scalar, exp2: Callable[[Scalar], Scalar]) -> Scalar:
    """Returns a polynomial near 0, and elsewhere 1 - erfc, whose logarithm is a polynomial."""
    size = minimum(abs(x), _ERF_IS_ONE)
    near = fma(fitted("erf_near", x * x), size, size)
    exponent = fma(fitted("erf_far", size - 1), size - 1, float(LOG2_ERFC_1))
    return with_sign_of(select(size >= 1, 1 - exp2(exponent), near), x)


def erf_plus_one(x: Scalar) -> Scalar:
    """Returns 1 + erf(x) in f32, as GELU needs it.

    The sum loses the last places of a small erf, so one formula serves near 0 and far from it.
    """
    size = select(abs(x) > _ERF_IS_ONE, _ERF_IS_ONE, abs(x))
    power, rest = exp2_factors(size, fitted("erf_plus_one", size))
    return 1 + with_sign_of(fma(-power, rest, 1), x)


def erf(x: Scalar) -> Scalar:
    """Returns in f64 the Taylor series near 0, and 1 - erfc elsewhere."""
    if x.type is F32:
        return erf_of_f32(x, short_exp2)
    terms = [
        Fraction((-1) ** n, math.factorial(n) * (2 * n + 1)) * 2 / math.sqrt(math.pi)
        for n in range(_TAYLOR_TERMS)
    ]
    near_zero = fma(x, polynomial(x * x, [terms[0] - 1, *terms[1:]]), x)
    return select(abs(x) < 0.875, near_zero, with_sign_of(1 - apply("erfc", abs(x)), x))
