"""sin, cos and tan for arguments of any size, and atan2."""

import math
from fractions import Fraction

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.types import F64, I32
from refc.dialects.formulas.floats import (
    PI,
    Format,
    by_width,
    exact_product,
    exact_sum,
    is_negative,
    nearest_integer,
    polynomial,
    split,
    with_sign_of,
)
from refc.dialects.scalar.expression import Scalar, apply, constant, fma, select

_DIGIT_BITS = 52


def _quarter_turns(b: KernelBuilder, x: Scalar) -> tuple[Scalar, Scalar]:
    """k and r, where x = k pi/2 + r and r is within pi/4. Only k's last two bits count."""
    multiple, k = nearest_integer(x, 2 / PI)
    r = x
    for part in split(-PI / 2, x.type, 3):
        r = fma(multiple, part, r)
    lanes, is_large = b.lanes(x), abs(x) > 2.0 ** by_width(x, 15, 30)
    turns, rest = b.variable(k, "turns", lanes), b.variable(r, "rest", lanes)
    with b.when(b.across_lanes("or", is_large)):
        far_k, far_r = _far_quarter_turns(b, x.to(F64), Format.of(x).bias)
        turns.set(select(is_large, far_k.to(k.type), k))
        rest.set(select(is_large, far_r.to(x.type), r))
    return turns.get(), rest.get()


def _far_quarter_turns(b: KernelBuilder, x: Scalar, largest_exponent: int) -> tuple[Scalar, Scalar]:
    """Multiplies by 2/pi exactly, one long digit at a time, dropping whole turns as it goes."""
    count, base = largest_exponent // _DIGIT_BITS + 4, 2**_DIGIT_BITS
    digits = [math.floor(2 / PI * base ** (n + 1)) % base / base for n in range(count)]
    lanes, zero = b.lanes(x), constant(0, F64)
    scaled = b.variable(x, "scaled", lanes)
    whole, high, low = (b.variable(zero, name, lanes) for name in ("whole", "high", "low"))
    with b.loop("n", 0, count) as n:
        digit = zero
        for position, value in enumerate(digits):
            digit = select(n.eq(position), constant(value, F64), digit)
        for part in exact_product(scaled.get(), digit):
            total, lost = exact_sum(high.get(), fma(apply("round_even", part * 0.25), -4, part))
            nearest = apply("round_even", total)
            total, lost = exact_sum(total - nearest, low.get() + lost)
            whole.set(whole.get() + nearest)
            high.set(total)
            low.set(lost)
        scaled.set(scaled.get() * (1 / base))
    half_pi, half_pi_low = split(PI / 2, F64, 2)
    fraction = high.get()
    return whole.get().to(I32), fma(fraction, half_pi, fraction * half_pi_low + low.get() * half_pi)


def _sine_and_cosine(r: Scalar) -> tuple[Scalar, Scalar]:
    def series(first: int) -> Scalar:
        orders = range(first, by_width(r, 11, 19), 2)
        return polynomial(r * r, ((-1) ** (n // 2) / math.factorial(n) for n in orders))

    return fma(r * (r * r), series(3), r), fma(r * r, series(2), 1)


def _sine_after(turns: Scalar, r: Scalar) -> Scalar:
    sine, cosine = _sine_and_cosine(r)
    value = select((turns & 1).eq(0), sine, cosine)
    return select((turns & 2).eq(0), value, -value)


def sin(b: KernelBuilder, x: Scalar) -> Scalar:
    return select(x.eq(0), x, _sine_after(*_quarter_turns(b, x)))


def cos(b: KernelBuilder, x: Scalar) -> Scalar:
    turns, r = _quarter_turns(b, x)
    return _sine_after(turns + 1, r)


def tan(b: KernelBuilder, x: Scalar) -> Scalar:
    turns, r = _quarter_turns(b, x)
    (sine, cosine), is_even = _sine_and_cosine(r), (turns & 1).eq(0)
    return select(x.eq(0), x, select(is_even, sine, -cosine) / select(is_even, cosine, sine))


def atan2(y: Scalar, x: Scalar) -> Scalar:
    """The angle within the first octant, by a series about 0 or pi/4, and then mirrored."""
    is_steep = abs(y) > abs(x)
    small, large = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    slope = select(small.eq(large), select(large.eq(0), large, 1), small / large)
    is_high = slope > 0.5
    t = select(is_high, (slope - 1) / (slope + 1), slope)
    series = polynomial(
        t * t, (Fraction((-1) ** n, 2 * n + 1) for n in range(1, by_width(x, 12, 26)))
    )
    angle = fma(t * (t * t), series, t)

    def after(turn: Fraction, angle: Scalar) -> Scalar:
        high, low = split(turn, x.type, 2)
        return angle + low + high

    angle = select(is_high, after(PI / 4, angle), angle)
    angle = select(is_steep, after(PI / 2, -angle), angle)
    return with_sign_of(select(is_negative(x), after(PI, -angle), angle), y)
