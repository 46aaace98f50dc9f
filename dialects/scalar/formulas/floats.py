"""This module has the tools for writing accurate formulas in f32 and f64."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import wraps
from typing import NamedTuple

from refc.dialects.core.types import BOOL, F32, ElementType, complex_type, integer_type
from refc.dialects.scalar.expression import Operand, Scalar, apply, constant, fma, select
from refc.dialects.scalar.fused import exact_sum
from refc.elements import info_of

Exact = Fraction | float
Formula = Callable[..., Scalar]


class Format(NamedTuple):
    """A float type's stored bits of mantissa, its exponent bias, and the integer of its width."""

    mantissa: int
    bias: int
    integer: ElementType

    @staticmethod
    def of(x: Scalar) -> "Format":
        info = info_of(x.type.dtype)
        return Format(info.nmant, info.maxexp - 1, integer_type(x.type.bits))


def at_least(wide: ElementType) -> Callable[[Formula], Formula]:
    """Runs a formula in `wide` if its floats or complex parts are narrower, and rounds once."""

    def decorate(formula: Formula) -> Formula:
        @wraps(formula)
        def widened(*xs: Scalar) -> Scalar:
            narrow = xs[0].type.part
            if not narrow.is_float or narrow.bits >= wide.bits:
                return formula(*xs)
            result = formula(*(_with_parts(x, wide) for x in xs))
            return result if result.type is BOOL else _with_parts(result, narrow)

        return widened

    return decorate


def _with_parts(x: Scalar, part: ElementType) -> Scalar:
    return x.to(complex_type(part) if x.type.is_complex else part)


def by_width(x: Scalar, in_f32: int, in_f64: int) -> int:
    """Returns the one of two parameters that suits the type of `x`."""
    return in_f32 if x.type is F32 else in_f64


def split(value: Exact, type: ElementType, parts: int) -> list[float]:
    """Returns floats of `type` that add up to `value`. Each holds what the earlier ones miss."""
    rest, found = Fraction(value), []
    for _ in range(parts):
        found.append(float(type.dtype.type(float(rest))))
        rest -= Fraction(found[-1])
    return found


def polynomial(x: Scalar, coefficients: Iterable[Exact]) -> Scalar:
    """Evaluates a polynomial by Horner's rule. Its coefficients run from the constant term up."""
    *lower, highest = map(float, coefficients)
    total = constant(highest, x.type)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def nearest_integer(x: Scalar, factor: Exact) -> tuple[Scalar, Scalar]:
    """Rounds a small `x * factor` by adding a large number. Returns a float and an integer."""
    format = Format.of(x)
    large = constant(3 << (format.mantissa - 1), x.type)
    shifted = fma(x, float(factor), large)
    return shifted - large, shifted.bitcast(format.integer) - large.bitcast(format.integer)


def power_of_two(exponent: Scalar, like: Scalar) -> Scalar:
    format = Format.of(like)
    return ((exponent + format.bias) << format.mantissa).bitcast(like.type)


def fast_clamp(x: Scalar, least: float, greatest: float) -> Scalar:
    """Clamps `x` and passes NaN on, at one instruction for each bound."""
    x = select(x < least, least, x)
    return select(x > greatest, greatest, x)


def with_sign_of(magnitude: Operand, sign: Scalar) -> Scalar:
    return apply("copysign", magnitude, sign)


def is_negative(x: Scalar) -> Scalar:
    """Returns whether the sign bit is set, as it is in -0."""
    return x.bitcast(Format.of(x).integer) < 0


def is_infinite(x: Scalar) -> Scalar:
    return abs(x).eq(math.inf)


def is_nan(x: Scalar) -> Scalar:
    return x.ne(x)


def is_whole(x: Scalar) -> Scalar:
    return apply("floor", x).eq(x)


def is_odd(x: Scalar) -> Scalar:
    return is_whole(x) & ~is_whole(x * 0.5)


def first_of(*cases: tuple[Scalar, Operand], otherwise: Scalar) -> Scalar:
    """Returns the value of the first case whose condition holds."""
    for condition, value in reversed(cases):
        otherwise = select(condition, value, otherwise)
    return otherwise


def exact_product(x: Scalar, y: Operand) -> tuple[Scalar, Scalar]:
    """Returns the rounded product and its rounding error."""
    product = x * y
    return product, fma(x, y, -product)


def accurate_sum(*terms: Scalar) -> Scalar:
    """Sums as if in three times the precision. Each pass gathers the sum in the last term."""
    parts = list(terms)
    for _ in range(2):
        for n in range(1, len(parts)):
            parts[n], parts[n - 1] = exact_sum(parts[n], parts[n - 1])
    return sum(parts[1:], parts[0])


def accurate_dot(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> Scalar:
    """Returns `a b + c d` accurately, however much the two products cancel."""
    product, lost = exact_product(c, d)
    return fma(a, b, product) + lost
