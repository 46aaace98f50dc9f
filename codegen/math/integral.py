"""This module has the functions with exact results: rounding, division and integer powers."""

import math

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.types import F32, F64
from refc.dialects.scalar.expression import Scalar, apply, constant, fma, select
from refc.dialects.scalar.formulas.floats import with_sign_of

_QUOTIENT_STEP = 2.0**20  # Both f32 and f64 hold every whole quotient below this exactly.


def round_away(x: Scalar) -> Scalar:
    whole = apply("floor", abs(x))
    return with_sign_of(select(abs(x) - whole >= 0.5, whole + 1, whole), x)


def integer_quotient(x: Scalar, y: Scalar) -> Scalar:
    """Divides integers of up to 32 bits as floats, since no processor divides vectors of integers.

    The floats have so many bits to spare that rounding never carries a quotient to a whole number.
    """
    wide = F32 if x.type.bits <= 16 else F64
    quotient = (x.to(wide) / y.to(wide)).to(x.type)
    if x.type.kind == "i":
        quotient = select(y.eq(-1), -x, quotient)  # The least integer wraps, and does not saturate.
    return select(y.eq(0), -1, quotient)


def integer_remainder(x: Scalar, y: Scalar) -> Scalar:
    return x - x // y * y


def float_remainder(b: KernelBuilder, x: Scalar, y: Scalar) -> Scalar:
    """Returns fmod(x, y) by long division, twenty bits at a time. Every step is exact."""
    lanes, is_defined = b.lanes(x), (abs(x) < math.inf) & (abs(y) > 0)
    rest = b.variable(select(is_defined, abs(x), math.nan), "rest", lanes)
    with b.while_loop(lambda: b.across_lanes("or", rest.get() >= abs(y))):
        r, divisor = rest.get(), b.variable(abs(y), "divisor", lanes)
        with b.while_loop(lambda: b.across_lanes("or", divisor.get() * _QUOTIENT_STEP <= r)):
            larger = divisor.get() * _QUOTIENT_STEP
            divisor.set(select(larger <= r, larger, divisor.get()))
        d = divisor.get()
        left = fma(-apply("floor", r / d), d, r)
        rest.set(select(r >= d, select(left < 0, left + d, left), r))
    return with_sign_of(rest.get(), x)


def integer_power(b: KernelBuilder, x: Scalar, y: Scalar) -> Scalar:
    """Returns x^y by repeated squaring. A negative power is 0, except of 1 and -1."""
    lanes = b.lanes(x)
    result, base = b.variable(constant(1, x.type), "result", lanes), b.variable(x, "base", lanes)
    bits = b.variable(y, "bits", lanes)
    with b.while_loop(lambda: b.across_lanes("or", bits.get().ne(0))):
        factor, so_far = base.get(), result.get()
        result.set(select((bits.get() & 1).eq(0), so_far, so_far * factor))
        base.set(factor * factor)
        bits.set(apply("shift_right_logical", bits.get(), 1))
    return select((y < 0) & x.ne(1) & x.ne(-1), 0, result.get())
