"""Tools for writing accurate formulas in f32 and f64."""

import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from functools import wraps
from typing import Any, NamedTuple

from refc.dialects.core.types import BOOL, F32, ElementType, complex_type, integer_type
from refc.dialects.scalar.expression import Operand, Scalar, apply, constant, fma, select
from refc.elements import info_of

Exact = Fraction | Decimal | float
Formula = Callable[..., Scalar]


def _inverse_series(n: int, alternating: bool, bits: int = 1400) -> Fraction:
    """atan(1/n) or atanh(1/n), in fixed point."""
    sign = -1 if alternating else 1
    count = bits // (2 * (n.bit_length() - 1))  # the terms after these are 0
    terms = (sign**k * ((1 << bits) // n ** (2 * k + 1) // (2 * k + 1)) for k in range(count + 1))
    return Fraction(sum(terms), 1 << bits)


PI = 16 * _inverse_series(5, True) - 4 * _inverse_series(239, True)
LN2 = 2 * _inverse_series(3, False)


def float_info(type: ElementType) -> Any:
    """NumPy's `finfo`, for the small floats too."""
    return info_of(type.dtype)


class Format(NamedTuple):
    mantissa: int  # bits that are stored
    bias: int
    integer: ElementType  # of the same width

    @staticmethod
    def of(x: Scalar) -> "Format":
        info = float_info(x.type)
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
    return in_f32 if x.type is F32 else in_f64


def split(value: Exact, type: ElementType, parts: int) -> list[float]:
    """Floats of `type` that add up to `value`, each holding what the earlier ones miss."""
    rest, found = Fraction(value), []
    for _ in range(parts):
        found.append(float(type.dtype.type(float(rest))))
        rest -= Fraction(found[-1])
    return found


def polynomial(x: Scalar, coefficients: Iterable[Exact]) -> Scalar:
    """From the constant term up."""
    *lower, highest = map(float, coefficients)
    total = constant(highest, x.type)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def nearest_integer(x: Scalar, factor: Exact) -> tuple[Scalar, Scalar]:
    """A small `x * factor` rounded, as a float and an integer. Adding a large number rounds."""
    format = Format.of(x)
    large = constant(3 << (format.mantissa - 1), x.type)
    shifted = fma(x, float(factor), large)
    return shifted - large, shifted.bitcast(format.integer) - large.bitcast(format.integer)


def power_of_two(exponent: Scalar, like: Scalar) -> Scalar:
    format = Format.of(like)
    return ((exponent + format.bias) << format.mantissa).bitcast(like.type)


def held_within(x: Scalar, least: float, greatest: float) -> Scalar:
    """A clamp that passes NaN on, at one instruction a bound."""
    x = select(x < least, least, x)
    return select(x > greatest, greatest, x)


def with_sign_of(magnitude: Operand, sign: Scalar) -> Scalar:
    return apply("copysign", magnitude, sign)


def is_negative(x: Scalar) -> Scalar:
    """Whether the sign bit is set, as it is in -0."""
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
    """The value of the first case whose condition holds."""
    for condition, value in reversed(cases):
        otherwise = select(condition, value, otherwise)
    return otherwise


def exact_sum(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded sum, and what the rounding lost."""
    total = x + y
    taken = total - x
    return total, (x - (total - taken)) + (y - taken)


def exact_product(x: Scalar, y: Operand) -> tuple[Scalar, Scalar]:
    """The rounded product, and what the rounding lost."""
    product = x * y
    return product, fma(x, y, -product)


def accurate_sum(*terms: Scalar) -> Scalar:
    """As if summed in three times the precision: each pass gathers the sum in the last term."""
    parts = list(terms)
    for _ in range(2):
        for n in range(1, len(parts)):
            parts[n], parts[n - 1] = exact_sum(parts[n], parts[n - 1])
    return sum(parts[1:], parts[0])


def accurate_dot(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> Scalar:
    """`a b + c d`, however much the two cancel."""
    product, lost = exact_product(c, d)
    return fma(a, b, product) + lost
