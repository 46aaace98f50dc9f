"""This module has the real functions that are a few steps away from a primitive."""

import math

from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import Apply, Scalar, apply, fma, select
from refc.dialects.scalar.formulas.floats import Formula, at_least, by_width, with_sign_of

_LARGE = 2.0**60  # Adding 1 to this changes nothing, and its square is still finite.


def _primitive(name: str) -> Formula:
    return lambda *xs: apply(name, *xs)


sqrt, cbrt, exp, expm1 = map(_primitive, ("sqrt", "cbrt", "exp", "expm1"))
log, log1p, power, atan2 = map(_primitive, ("log", "log1p", "pow", "atan2"))
sin, cos, tan = map(_primitive, ("sin", "cos", "tan"))


@at_least(F32)
def logistic(x: Scalar) -> Scalar:
    decay = exp(-abs(x))  # This cannot overflow.
    return select(x < 0, decay, 1) / (1 + decay)


def logistic_argument(node: Scalar) -> Scalar | None:
    """Returns `x` if `node` is `logistic(x)` in a float of up to 32 bits."""
    if not isinstance(node, Apply) or node.primitive != ("div" if node.type is F32 else "convert"):
        return None
    # The argument is five last operands down in `logistic`, and seven with its two conversions.
    x: Scalar = node
    for _ in range(5 if node.type is F32 else 7):
        x = x.args[-1] if x.args else x
    return x if x.type is node.type and node is logistic(x) else None


@at_least(F32)
def asin(x: Scalar) -> Scalar:
    return atan2(x, sqrt(fma(-x, x, 1)))


@at_least(F32)
def acos(x: Scalar) -> Scalar:
    return atan2(sqrt(fma(-x, x, 1)), x)


@at_least(F32)
def atan(x: Scalar) -> Scalar:
    return atan2(x, 1)


def _log_of_sum(size: Scalar, excess: Scalar) -> Scalar:
    """Returns log(1 + excess), which for a large size is log(2 size)."""
    is_large = size > _LARGE
    logarithm = log1p(select(is_large, size, excess))
    return select(is_large, logarithm + math.log(2), logarithm)


@at_least(F32)
def asinh(x: Scalar) -> Scalar:
    """Returns log(x + sqrt(x^2 + 1))."""
    size = abs(x)
    excess = fma(size, size / (1 + sqrt(fma(x, x, 1))), size)
    return with_sign_of(_log_of_sum(size, excess), x)


@at_least(F32)
def acosh(x: Scalar) -> Scalar:
    """Returns log(x + sqrt(x^2 - 1))."""
    return select(x < 1, math.nan, _log_of_sum(x, (x - 1) + sqrt(fma(x, x, -1))))


@at_least(F32)
def atanh(x: Scalar) -> Scalar:
    """Returns log((1 + x) / (1 - x)) / 2."""
    size = abs(x)
    twice = size + size
    excess = select(size > 1, math.nan, fma(twice, size / (1 - size), twice))
    return with_sign_of(0.5 * log1p(excess), x)


def _near_overflow(x: Scalar) -> tuple[Scalar, Scalar]:
    """Returns whether exp |x| might overflow where half of it does not, and |x|, less 1 if so."""
    is_large = abs(x) > by_width(x, 88, 709)
    return is_large, select(is_large, abs(x) - 1, abs(x))


@at_least(F32)
def sinh(x: Scalar) -> Scalar:
    is_large, size = _near_overflow(x)
    grown = expm1(size)
    ordinary = 0.5 * (grown + grown / (grown + 1))
    return with_sign_of(select(is_large, grown * (math.e / 2), ordinary), x)


@at_least(F32)
def cosh(x: Scalar) -> Scalar:
    is_large, size = _near_overflow(x)
    grown = exp(size)
    return select(is_large, grown * (math.e / 2), fma(grown, 0.5, 0.5 / grown))
