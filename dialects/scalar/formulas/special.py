"""This module has the inverse error function and the scaled Bessel function."""

import math

from refc.dialects.core.types import F32, F64
from refc.dialects.scalar.expression import Scalar, fma, select
from refc.dialects.scalar.formulas.coefficients import fitted
from refc.dialects.scalar.formulas.elementary import log, sqrt
from refc.dialects.scalar.formulas.floats import at_least, first_of, with_sign_of


@at_least(F32)
def erf_inv(x: Scalar) -> Scalar:
    """Returns x times a polynomial in w = -log(1 - x^2), or in sqrt(w) in the tails."""
    w = -log(fma(-x, x, 1))
    ratio = fitted("erf_inv_tail", sqrt(w))
    if x.type is F64:
        ratio = select(w < 16, ratio, fitted("erf_inv_far_tail", sqrt(w)))
    ratio = select(w < 4, fitted("erf_inv_central", w), ratio)
    return x * select(abs(x).eq(1), math.inf, ratio)


@at_least(F64)
def bessel_i1e(x: Scalar) -> Scalar:
    """Returns exp(-|x|) I1(x), which starts out as x / 2 and ends as 1 / sqrt(2 pi x)."""
    size = abs(x)
    value = first_of(
        (size < 3, size / (1 + size) * fitted("i1e_near", size)),
        (size < 10, fitted("i1e_middle", size)),
        otherwise=fitted("i1e_far", 1 / size) / sqrt(size),
    )
    return with_sign_of(value, x)
