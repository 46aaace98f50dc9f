"""This module has sin, cos and tan for arguments of any size, and atan2."""

import math

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.types import I32
from refc.dialects.scalar.expression import Scalar, apply, constant, fma, select
from refc.dialects.scalar.formulas.coefficients import PI, fitted
from refc.dialects.scalar.formulas.floats import (
    Format,
    by_width,
    exact_product,
    first_of,
    is_negative,
    nearest_integer,
    polynomial,
    split,
    with_sign_of,
)
from refc.dialects.scalar.fused import exact_sum


def _reduced(b: KernelBuilder, x: Scalar) -> tuple[Scalar, Scalar]:
    """Returns k and r such that x = k pi/2 + r, with |r| up to pi/4.

    Only the last two bits of k, the quadrant, are right. A moderate x takes Cody and Waite's
    reduction.
    """
    multiple, k = nearest_integer(x, 2 / PI)
    r = x
    for part in split(-PI / 2, x.type, 3):
        r = fma(multiple, part, r)
    lanes, is_large = b.lanes(x), abs(x) > 2.0 ** by_width(x, 15, 30)
    quadrant, rest = b.variable(k, "turns", lanes), b.variable(r, "rest", lanes)
    with b.when(b.across_lanes("or", is_large)):
        far_k, far_r = _payne_hanek(b, x)
        quadrant.set(select(is_large, far_k.to(k.type), k))
        rest.set(select(is_large, far_r, r))
    return quadrant.get(), rest.get()


def _payne_hanek(b: KernelBuilder, x: Scalar) -> tuple[Scalar, Scalar]:
    """Reduces a large x by multiplying it exactly by 2/pi, one long digit at a time.

    It drops whole periods as it goes, so that the sum stays small.
    """
    format = Format.of(x)
    count, base = format.bias // format.mantissa + 4, 2**format.mantissa
    digits = [math.floor(2 / PI * base ** (n + 1)) % base / base for n in range(count)]
    lanes, zero = b.lanes(x), constant(0, x.type)
    scaled = b.variable(x, "scaled", lanes)
    whole, high, low = (b.variable(zero, name, lanes) for name in ("whole", "high", "low"))
    with b.loop("n", 0, count) as n:
        digit = zero
        for position, value in enumerate(digits):
            digit = select(n.eq(position), value, digit)
        for part in exact_product(scaled.get(), digit):
            total, lost = exact_sum(high.get(), fma(apply("round_even", part * 0.25), -4, part))
            nearest = apply("round_even", total)
            total, lost = exact_sum(total - nearest, low.get() + lost)
            whole.set(whole.get() + nearest)
            high.set(total)
            low.set(lost)
        scaled.set(scaled.get() * (1 / base))
    half_pi, half_pi_low = split(PI / 2, x.type, 2)
    fraction = high.get()
    return whole.get().to(I32), fma(fraction, half_pi, fraction * half_pi_low + low.get() * half_pi)


def _sine_and_cosine(r: Scalar) -> tuple[Scalar, Scalar]:
    def series(first: int) -> Scalar:
        orders = range(first, by_width(r, 11, 19), 2)
        return polynomial(r * r, ((-1) ** (n // 2) / math.factorial(n) for n in orders))

    return fma(r * (r * r), series(3), r), fma(r * r, series(2), 1)


def _sine_in(quadrant: Scalar, r: Scalar) -> Scalar:
    """Returns sin(quadrant pi/2 + r)."""
    sine, cosine = _sine_and_cosine(r)
    value = select((quadrant & 1).eq(0), sine, cosine)
    return select((quadrant & 2).eq(0), value, -value)


def sin(b: KernelBuilder, x: Scalar) -> Scalar:
    return select(x.eq(0), x, _sine_in(*_reduced(b, x)))


def cos(b: KernelBuilder, x: Scalar) -> Scalar:
    quadrant, r = _reduced(b, x)
    return _sine_in(quadrant + 1, r)


def tan(b: KernelBuilder, x: Scalar) -> Scalar:
    quadrant, r = _reduced(b, x)
    (sine, cosine), is_even = _sine_and_cosine(r), (quadrant & 1).eq(0)
    return select(x.eq(0), x, select(is_even, sine, -cosine) / select(is_even, cosine, sine))


def atan2(y: Scalar, x: Scalar) -> Scalar:
    """Finds the angle in the first octant, by a polynomial about 0 or pi/4, and then mirrors it."""
    is_steep, is_left = abs(y) > abs(x), is_negative(x)
    small, large = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    small, large = _finite_slope(small, large)
    is_high = small + small > large
    run, run_lost = exact_sum(large, select(is_high, small, 0))
    rise = select(is_high, small - large, small)
    t = rise / run
    t_lost = fma(-t, run_lost, fma(-t, run, rise)) / run
    series = fitted("atan", t * t)
    rest = fma(t * t, fma(t, series, -t_lost), t_lost)

    eighths = is_high.to(x.type)
    eighths = select(is_steep, 2 - eighths, eighths)
    eighths = select(is_left, 4 - eighths, eighths)
    side = select(is_steep ^ is_left, -1, constant(1, x.type))
    high, low = split(PI / 4, x.type, 2)
    base, base_lost = exact_product(eighths, high)
    angle, angle_lost = exact_sum(base, side * t)
    return with_sign_of(angle + (fma(side, rest, fma(eighths, low, base_lost)) + angle_lost), y)


def _finite_slope(small: Scalar, large: Scalar) -> tuple[Scalar, Scalar]:
    """Returns two magnitudes of the same ratio, whose sum is above 0 and finite."""
    scale = first_of(
        (large > 2.0**100, 0.25), (large < 1, 2.0**60), otherwise=constant(1, large.type)
    )
    is_infinite = large.eq(math.inf)
    small = select(is_infinite & small.eq(small), small.eq(large).to(small.type), small * scale)
    return small, select(is_infinite | large.eq(0), 1, large * scale)
