"""This module has exp, log and the functions built on them.

Each reduces its argument to a short range, and then sums a series.
"""

import math
from fractions import Fraction

from refc.dialects.core.types import F32, I32
from refc.dialects.scalar.expression import Operand, Scalar, apply, constant, fma, select
from refc.dialects.scalar.formulas.coefficients import LN2, fitted
from refc.dialects.scalar.formulas.floats import (
    Format,
    by_width,
    exact_product,
    fast_clamp,
    is_negative,
    is_odd,
    is_whole,
    nearest_integer,
    polynomial,
    power_of_two,
    split,
    with_sign_of,
)
from refc.dialects.scalar.fused import exact_sum

LOG2_E = float(1 / LN2)
_ROUNDER = 3 << 22  # Adding this rounds a small f32 to an integer, which lands in the low bits.


def _exp_series(r: Scalar, last: int) -> Scalar:
    """Returns (exp(r) - 1 - r) / r^2, by Taylor terms up to the order `last`."""
    return polynomial(r, (1 / math.factorial(n) for n in range(2, last + 1)))


def _reduced_exp(x: Scalar, tail: Scalar | None = None) -> tuple[Scalar, Scalar]:
    """Returns k and m such that exp(x + tail) = 2^k (1 + m), by Cody and Waite's reduction."""
    multiple, k = nearest_integer(x, 1 / LN2)
    high, low = split(-LN2, x.type, 2)
    r = fma(multiple, low, fma(multiple, high, x))
    if tail is not None:
        r = r + tail
    return k, fma(r * r, _exp_series(r, by_width(x, 7, 13)), r)


def _exp_range(x: Scalar) -> tuple[float, float]:
    """Returns the range outside of which exp(x) is 0 or infinite."""
    format = Format.of(x)
    return -(format.bias + format.mantissa + 1) * math.log(2), (format.bias + 2) * math.log(2)


def _scaled(value: Scalar, k: Scalar, x: Scalar) -> Scalar:
    """Returns exp(x), given that it is 2^k value."""
    # Two factors reach the subnormals and infinity. Zero is selected, since underflowing is slow.
    half = k >> 1
    value = select(x < _exp_range(x)[0], 0, value)
    return value * power_of_two(half, x) * power_of_two(k - half, x)


def exp(x: Scalar, tail: Scalar | None = None) -> Scalar:
    """Returns exp(x + tail), where `tail` is a small correction."""
    least, greatest = _exp_range(x)
    if x.type is F32:
        # Zero is selected, since underflowing is slow.
        vanishes = x < least
        inside = select(vanishes, 0, select(x > greatest, greatest, x))
        return select(vanishes, 0, exp_of_f32(inside, tail))
    k, m = _reduced_exp(fast_clamp(x, least, greatest), tail)
    return _scaled(m + 1, k, x)


def exp_of_f32(x: Scalar, tail: Scalar | None = None) -> Scalar:
    """Returns exp(x + tail) as 2^k exp(r), for an `x` from -105 to 90."""
    shifted, series = _rounded_and_series(x, 254, tail)
    # Two factors reach the subnormals and infinity.
    first = (shifted.bitcast(I32) << 22) & 0x7F800000
    second = (shifted.bitcast(I32) << 23) - first
    return series * first.bitcast(F32) * second.bitcast(F32)


def _rounded_and_series(x: Scalar, bias: int, tail: Scalar | None = None) -> tuple[Scalar, Scalar]:
    """Returns an f32 whose low bits hold k + `bias`, and exp(r), where x + tail = k ln 2 + r."""
    large = _ROUNDER + bias
    shifted = fma(x, LOG2_E, large)
    high, low = split(-LN2, F32, 2)
    r = fma(shifted - large, low, fma(shifted - large, high, x))
    r = r if tail is None else r + tail
    return shifted, fma(fma(fitted("exp", r), r, 1), r, 1)


def logistic_of_f32(x: Scalar) -> Scalar:
    """Returns 1 / (1 + exp(-x)). Both terms are scaled by 2^-64, so that exp cannot overflow."""
    shifted, series = _rounded_and_series(fast_clamp(0 - x, -40, 104), 127 - 64)
    return 2.0**-64 / fma(series, (shifted.bitcast(I32) << 23).bitcast(F32), 2.0**-64)


def exp2_factors(x: Scalar, factor: Operand = 1, scale: int = 0) -> tuple[Scalar, Scalar]:
    """Returns a power of two and a number near 1, whose product is 2^(x factor + scale).

    It tests for nothing, so that must be a normal f32.
    """
    large = _ROUNDER + 127 + scale
    shifted = fma(x, factor, large)
    fraction = fma(x, factor, large - shifted)
    return (shifted.bitcast(I32) << 23).bitcast(F32), fma(fitted("exp2", fraction), fraction, 1)


def short_exp2(x: Scalar, factor: Operand = 1, scale: int = 0) -> Scalar:
    """Returns the product of those factors, by adding their exponents. It does not keep NaN."""
    power, rest = exp2_factors(x, factor, scale - 127)
    return (power.bitcast(I32) + rest.bitcast(I32)).bitcast(F32)


def _accurate_exp(x: Scalar, tail: Scalar) -> Scalar:
    """Returns exp(x + tail) with one rounding that counts, so that a power like 3^2 is exact."""
    clamped = fast_clamp(x, *_exp_range(x))
    multiple, k = nearest_integer(clamped, 1 / LN2)
    high, low = split(-LN2, x.type, 2)
    r, r_lost = exact_sum(fma(multiple, high, clamped), fma(multiple, low, tail))
    leading, lost = exact_sum(constant(1, x.type), r)
    rest = fma(r * r, _exp_series(r, by_width(x, 8, 14)), fma(r_lost, leading, lost))
    return _scaled(leading + rest, k, x)


def _moderate_expm1(x: Scalar) -> Scalar:
    k, m = _reduced_exp(x)
    scale = power_of_two(k, x)
    return fma(scale, m, scale - 1)


def expm1(x: Scalar) -> Scalar:
    moderate = _moderate_expm1(fast_clamp(x, -50, 50))
    return select(x > 50, apply("exp", x), select(x.eq(0), x, moderate))


def tanh(x: Scalar) -> Scalar:
    """Returns g / (g + 2), where g = exp(2 |x|) - 1."""
    size = select(abs(x) > 20, 20, abs(x))
    grown = _grown_in_f32(size) if x.type is F32 else _moderate_expm1(2 * size)
    return with_sign_of(grown / (grown + 2), x)


def _grown_in_f32(x: Scalar) -> Scalar:
    """Returns exp(2x) - 1. It loses digits as `x` grows, but tanh then no longer needs them."""
    large = _ROUNDER + 127
    shifted = fma(x, 2 * LOG2_E, large)
    r = fma(shifted - large, -float(LN2), x + x)
    scale = (shifted.bitcast(I32) << 23).bitcast(F32)
    return fma(scale, fma(r * r, fitted("exp", r), r), scale - 1)


def _reduced_log(x: Scalar) -> tuple[Scalar, Scalar]:
    """Returns e and f such that x = 2^e (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""
    format = Format.of(x)
    is_subnormal = x < 2.0 ** (1 - format.bias)
    bits = select(is_subnormal, x * 2.0**format.mantissa, x).bitcast(format.integer)
    e = (bits - constant(math.sqrt(0.5), x.type).bitcast(format.integer)) >> format.mantissa
    f = (bits - (e << format.mantissa)).bitcast(x.type) - 1
    exponent = e.to(I32).to(x.type)
    return select(is_subnormal, exponent - format.mantissa, exponent), f


def _atanh_series(square: Scalar, first: int, last: int) -> Scalar:
    return polynomial(square, (Fraction(2, 2 * n + 1) for n in range(first, last + 1)))


def _log_corners(x: Scalar, ordinary: Scalar) -> Scalar:
    unusual = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), ordinary, unusual)


def log(x: Scalar, tail: Scalar | None = None) -> Scalar:
    """Returns log(x) + tail.

    With s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s (f - s^2 (2/3 + ...)).
    """
    e, f = _reduced_log(x)
    s = f / (2 + f)
    high, low = split(LN2, x.type, 2)
    small = e * low if tail is None else fma(e, low, tail)
    small = fma(s, fma(s * s, _atanh_series(s * s, 1, by_width(x, 4, 10)), -f), small)
    return _log_corners(x, fma(e, high, f + small))


def log1p(x: Scalar) -> Scalar:
    rounded, lost = exact_sum(x, constant(1, x.type))
    return select(x.eq(0), x, log(rounded, lost / rounded))


def _extended_log(x: Scalar) -> tuple[Scalar, Scalar]:
    """Returns log(x) as the sum of two floats, which is good to about 12 more bits than one."""
    e, f = _reduced_log(x)
    divisor, divisor_low = exact_sum(f, constant(2, x.type))
    s = f / divisor
    s_low = fma(-s, divisor_low, fma(-s, divisor, f)) / divisor
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    two_thirds, two_thirds_low = split(Fraction(2, 3), x.type, 2)
    term, term_low = exact_product(cube, two_thirds)
    term_low = term_low + cube * two_thirds_low + (cube_low + square_low * s) * two_thirds
    rest = cube * square * _atanh_series(square, 2, by_width(x, 6, 12)) + 2 * s_low / (1 - square)
    ln2, ln2_low = split(LN2, x.type, 2)
    total, low = exact_product(e, ln2)
    for part in (2 * s, term):
        total, lost = exact_sum(total, part)
        low = low + lost
    return exact_sum(total, low + (term_low + rest + e * ln2_low))


def power(x: Scalar, y: Scalar) -> Scalar:
    """Returns exp(y log |x|), with the logarithm in extended precision, and IEEE's corner cases."""
    size = abs(x)
    high, low = _extended_log(size)
    product, lost = exact_product(_log_corners(size, high), y)
    magnitude = _accurate_exp(product, select(abs(product) < 1000, fma(low, y, lost), 0))
    magnitude = select(y.eq(0) | (size.eq(1) & (x.eq(1) | y.eq(y))), 1, magnitude)
    signed = select(is_odd(y) & is_negative(x), -magnitude, magnitude)
    return select((x < 0) & (size < math.inf) & ~is_whole(y), math.nan, signed)


def cbrt(x: Scalar) -> Scalar:
    """Estimates the root through the logarithm, and takes one step of Newton's method."""
    guess = apply("exp", apply("log", abs(x)) * (1 / 3))
    root = fma(abs(x) / (guess * guess) - guess, 1 / 3, guess)
    return select(x.ne(0) & (abs(x) < math.inf), with_sign_of(root, x), x)
