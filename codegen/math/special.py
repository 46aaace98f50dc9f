"""The error function and its complement."""

import math
import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from refc.codegen.math.exponential import exp
from refc.dialects.scalar.expression import Scalar, apply, fma, select
from refc.dialects.scalar.formulas.fitting import coefficients
from refc.dialects.scalar.formulas.floats import by_width, exact_product, polynomial, with_sign_of
from refc.dialects.scalar.formulas.precise import scaled_erfc

_CENTRE = 2  # x from 0 to infinity becomes t = (x - centre) / (x + centre) from -1 to 1


def _flattened_erfc(t: Decimal) -> Decimal:
    x = _CENTRE * (1 + t) / (1 - t)
    return (1 + 2 * x) * scaled_erfc(x) - 1


def erfc(x: Scalar, divide: Callable[[Scalar, Scalar], Scalar] = operator.truediv) -> Scalar:
    limit = by_width(x, 11, 28)  # beyond it, the result is below the subnormals
    a = select(abs(x) > limit, limit, abs(x))
    last = (limit - _CENTRE) / (limit + _CENTRE)
    terms = coefficients(_flattened_erfc, -1, last, by_width(x, 11, 26))
    fitted = polynomial(divide(a - _CENTRE, a + _CENTRE), terms)
    square, lost = exact_product(a, a)
    decayed = divide(exp(-square, -lost), fma(a, 2, 1))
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
