"""The inverse error function and the scaled Bessel function."""

import math
from decimal import Decimal

from refc.dialects.core.types import F32, F64
from refc.dialects.scalar.expression import Scalar, fma, select
from refc.dialects.scalar.formulas import precise
from refc.dialects.scalar.formulas.elementary import log, sqrt
from refc.dialects.scalar.formulas.fitting import coefficients, fitted
from refc.dialects.scalar.formulas.floats import (
    at_least,
    by_width,
    first_of,
    polynomial,
    with_sign_of,
)


def _erf_inv_ratio(w: Decimal) -> Decimal:
    """erf_inv(x) / x, where w = -log(1 - x^2)."""
    x = (1 - (-w).exp()).sqrt()
    return precise.inverse_erfc(1 - x) / x


def _erf_inv_ratio_by_root(root: Decimal) -> Decimal:
    return _erf_inv_ratio(root * root)


@at_least(F32)
def erf_inv(x: Scalar) -> Scalar:
    """x times a function that is smooth in w = -log(1 - x^2), and nearly sqrt(w) in the tails."""
    w = -log(fma(-x, x, 1))
    ratio = fitted(sqrt(w), _erf_inv_ratio_by_root, 2, 4, by_width(x, 12, 26))
    if x.type is F64:
        ratio = select(w < 16, ratio, fitted(sqrt(w), _erf_inv_ratio_by_root, 4, 6.01, 19))
    central = polynomial(w, coefficients(_erf_inv_ratio, 0, 4, by_width(x, 10, 21)))
    ratio = select(w < 4, central, ratio)
    return x * select(abs(x).eq(1), math.inf, ratio)


def _i1e_near_zero(x: Decimal) -> Decimal:
    return precise.bessel_i1e(x) * (1 + x) / x


def _i1e_far(reciprocal: Decimal) -> Decimal:
    x = 1 / reciprocal
    return precise.bessel_i1e(x) * x.sqrt()


@at_least(F64)
def bessel_i1e(x: Scalar) -> Scalar:
    """exp(-|x|) I1(x), which starts out as x / 2 and ends as 1 / sqrt(2 pi x)."""
    size = abs(x)
    value = first_of(
        (size < 3, size / (1 + size) * fitted(size, _i1e_near_zero, 0, 3, 25)),
        (size < 10, fitted(size, precise.bessel_i1e, 3, 10, 24)),
        otherwise=fitted(1 / size, _i1e_far, 0, 0.1, 22) / sqrt(size),
    )
    return with_sign_of(value, x)
