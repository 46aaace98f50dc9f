"""This module has the functions that depend on how a number is represented."""

from refc.dialects.core.types import F32, I32, integer_type
from refc.dialects.scalar.expression import Scalar, apply, constant, maximum, minimum, select
from refc.dialects.scalar.formulas.floats import first_of, is_nan, with_sign_of
from refc.elements import info_of


def total_order_key(x: Scalar) -> Scalar:
    """Returns an integer that sorts as `x` does under IEEE's totalOrder."""
    if x.type.bits < 16:  # Some of these have no sign bit, or keep NaN in the place of -0.
        x = x.to(F32)
    bits = x.bitcast(integer_type(x.type.bits))
    return bits ^ ((bits >> (x.type.bits - 1)) & bits.type.limits[1])


def next_after(x: Scalar, y: Scalar) -> Scalar:
    """Returns the neighbour of x in the direction of y."""
    if x.type.bits < 16:
        return _next_small_float(x, y)
    integer = integer_type(x.type.bits)
    step = select((x < y) ^ (x < 0), constant(1, integer), -1)
    least = constant(1, integer).bitcast(x.type)
    return first_of(
        (is_nan(x), x),
        (is_nan(y) | x.eq(y), y),
        (x.eq(0), select(y < 0, -least, least)),
        otherwise=(x.bitcast(integer) + step).bitcast(x.type),
    )


def _next_small_float(x: Scalar, y: Scalar) -> Scalar:
    """Takes the step in f32, and goes on to the next multiple of the small type's last place."""
    info, start = info_of(x.type.dtype), x.to(F32)
    nudged = next_after(start, y.to(F32))
    size = abs(nudged)
    leading = (size.bitcast(I32) & 0x7F800000).bitcast(F32)
    place = maximum(leading, float(info.tiny)) * 2.0**-info.nmant
    outwards = apply("ceil", size / place) * place
    inwards = minimum(apply("floor", size / place) * place, float(info.max))
    stepped = with_sign_of(select(size > abs(start), outwards, inwards), nudged)
    return select(x.eq(y), y, stepped.to(x.type))


def high_product(x: Scalar, y: Scalar) -> Scalar:
    """Returns the upper half of the product of twice the width."""
    bits, is_signed = x.type.bits, x.type.kind == "i"
    if bits < 64:
        wide = integer_type(2 * bits, is_signed)
        return ((x.to(wide) * y.to(wide)) >> bits).to(x.type)
    mask = 2**32 - 1  # This is long multiplication in two digits, of which the upper has the sign.
    x_high, x_low, y_high, y_low = x >> 32, x & mask, y >> 32, y & mask
    first = x_high * y_low + apply("shift_right_logical", x_low * y_low, 32)
    second = x_low * y_high + (first & mask)
    return x_high * y_high + (first >> 32) + (second >> 32)
