"""This module has the error function and its complement."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction

from refc.codegen.math.exponential import exp
from refc.dialects.scalar.expression import Scalar, apply, fma, select
from refc.dialects.scalar.formulas.coefficients import fitted
from refc.dialects.scalar.formulas.floats import by_width, exact_product, polynomial, with_sign_of


def erfc(x: Scalar, divide: Callable[[Scalar, Scalar], Scalar] = operator.truediv) -> Scalar:
    """Returns exp(-x^2) / (1 + 2x), times a polynomial in (x - 2) / (x + 2) that is near 1."""
    limit = by_width(x, 11, 28)  # Beyond this, the result is below the subnormals.
    a = select(abs(x) > limit, limit, abs(x))
    excess = fitted("erfc", divide(a - 2, a + 2))
    square, lost = exact_product(a, a)
    decayed = divide(exp(-square, -lost), fma(a, 2, 1))
    tail = fma(excess, decayed, decayed)
    return select(x < 0, 2 - tail, tail)


def erf(x: Scalar) -> Scalar:
    """Returns the Taylor series near 0, and 1 - erfc elsewhere."""
    orders = range(by_width(x, 10, 18))
    terms = [
        Fraction((-1) ** n, math.factorial(n) * (2 * n + 1)) * 2 / math.sqrt(math.pi)
        for n in orders
    ]
    near_zero = fma(x, polynomial(x * x, [terms[0] - 1, *terms[1:]]), x)
    return select(abs(x) < 0.875, near_zero, with_sign_of(1 - apply("erfc", abs(x)), x))
