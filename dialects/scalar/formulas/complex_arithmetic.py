"""This module has complex division, moduli, roots and order, all free of needless overflow.

The formulas are for f64 parts. Those in f32 are widened, which makes them good to the last place.
"""

import math
from functools import partial

from refc.dialects.core.types import F32, F64, complex_type
from refc.dialects.scalar.expression import (
    Operand,
    Scalar,
    apply,
    complex_of,
    constant,
    fma,
    maximum,
    select,
)
from refc.dialects.scalar.formulas import elementary as real
from refc.dialects.scalar.formulas.floats import (
    accurate_dot,
    at_least,
    first_of,
    is_infinite,
    is_nan,
    with_sign_of,
)

# A number is moderate between this and its reciprocal, where products and their errors are normal.
_MODERATE = 2.0**450
_RESCALING = 648  # This many bits make any other number moderate, and 2 and 3 divide it.


def conj(z: Scalar) -> Scalar:
    return complex_of(z.real, -z.imag) if z.type.is_complex else z


def times_i(z: Scalar) -> Scalar:
    return complex_of(-z.imag, z.real)


def over_i(z: Scalar) -> Scalar:
    return complex_of(z.imag, -z.real)


def times(z: Scalar, factor: Operand) -> Scalar:
    """Multiplies by a real factor, which unlike a complex one keeps infinities and signed zeros."""
    return complex_of(z.real * factor, z.imag * factor)


def extent(z: Scalar) -> Scalar:
    """Returns the magnitude of the larger part."""
    return maximum(abs(z.real), abs(z.imag))


def has_infinity(z: Scalar) -> Scalar:
    return is_infinite(z.real) | is_infinite(z.imag)


def by_size(size: Scalar, if_huge: float, if_tiny: float, otherwise: float) -> Scalar:
    cases = (size > _MODERATE, if_huge), (size < 1 / _MODERATE, if_tiny)
    return first_of(*cases, otherwise=constant(otherwise, F64))


def scale_for(size: Scalar, exponent: float = 1) -> Scalar:
    """Returns the power of two that makes `size` moderate, raised to `exponent`."""
    bits = round(_RESCALING * exponent)
    return by_size(size, 2.0**-bits, 2.0**bits, 1)


def log_of_scale(size: Scalar) -> Scalar:
    return by_size(size, -_RESCALING * math.log(2), _RESCALING * math.log(2), 0)


def moderated(z: Scalar) -> Scalar:
    return times(z, scale_for(extent(z)))


def norm(z: Scalar) -> Scalar:
    """Returns the square of the modulus of a moderate number."""
    return fma(z.real, z.real, z.imag * z.imag)


def modulus(z: Scalar) -> Scalar:
    if z.type.part is F32:  # Any such number is moderate.
        finite = real.sqrt(norm(z.to(complex_type(F64)))).to(F32)
    else:
        finite = real.sqrt(norm(moderated(z))) * scale_for(extent(z), -1)
    return select(has_infinity(z), math.inf, finite)


@at_least(F64)
def sign(z: Scalar) -> Scalar:
    w = moderated(z)
    length = real.sqrt(norm(w))
    return select(z.eq(0), 0, complex_of(w.real / length, w.imag / length))


def _direction(z: Scalar, finite: Scalar) -> Scalar:
    """Returns `finite`, a multiple of z, or if z is infinite the signs of its infinite parts."""
    x, y = (with_sign_of(is_infinite(part).to(part.type), part) for part in (z.real, z.imag))
    return select(has_infinity(z), complex_of(x, y), finite)


def divide(z: Scalar, w: Scalar) -> Scalar:
    """Returns z conj(w) / |w|^2. Zeros and infinities follow C's annex G."""
    one = constant(1, z.type.part)
    limit = select(has_infinity(z), math.inf, one) * select(has_infinity(w), 0, one)
    if z.type.part is F32:  # In f64, products of these parts are exact and moderate.
        top, bottom = (_direction(x, x).to(complex_type(F64)) for x in (z, w))
        quotient = times(top * conj(bottom), limit.to(F64) / norm(bottom)).to(z.type)
    else:
        top, bottom = _direction(z, moderated(z)), _direction(w, moderated(w))
        a, b, c, d = top.real, top.imag, bottom.real, bottom.imag
        x, y = accurate_dot(a, c, b, d) / norm(bottom), accurate_dot(b, c, -a, d) / norm(bottom)
        # The square of this root may overflow.
        root = scale_for(extent(w), 1 / 2) * scale_for(extent(z), -1 / 2) * limit
        quotient = times(times(complex_of(x, y), root), root)
    return select(w.eq(0), times(z, with_sign_of(constant(math.inf, one.type), w.real)), quotient)


def square(z: Scalar) -> Scalar:
    x, y = z.real, z.imag
    cancels = abs(x).eq(abs(y)) & ~is_infinite(x)  # Then x + y might overflow.
    return complex_of(select(cancels, 0, (x - y) * (x + y)), 2 * (x * y))


@at_least(F64)
def sqrt(z: Scalar) -> Scalar:
    """Returns the principal root, whose larger part is sqrt((|x| + |z|) / 2)."""
    w = moderated(z)
    larger = real.sqrt(0.5 * (abs(w.real) + real.sqrt(norm(w)))) * scale_for(extent(z), -1 / 2)
    smaller = select(z.eq(0), 0, abs(z.imag) / (2 * larger))
    larger = select(has_infinity(z), math.inf, larger)
    smaller = first_of(
        (is_infinite(z.imag), math.inf),
        (is_infinite(z.real) & ~is_nan(z.imag), 0),
        otherwise=smaller,
    )
    is_left = z.real < 0
    height = with_sign_of(select(is_left, larger, smaller), z.imag)
    return complex_of(select(is_left, smaller, larger), height)


@at_least(F64)
def rsqrt(z: Scalar) -> Scalar:
    return divide(constant(1, z.type), sqrt(z))


@at_least(F64)
def cbrt(z: Scalar) -> Scalar:
    """Returns the principal root."""
    length = real.cbrt(real.sqrt(norm(moderated(z)))) * scale_for(extent(z), -1 / 3)
    angle = real.atan2(z.imag, z.real) / 3
    height = select(angle.eq(0), angle, length * real.sin(angle))
    return complex_of(length * real.cos(angle), height)


def compare(direction: str, z: Scalar, w: Scalar) -> Scalar:
    """Compares the real parts, and where those are equal the imaginary ones."""
    by_real, by_imag = apply(direction, z.real, w.real), apply(direction, z.imag, w.imag)
    return select(z.real.eq(w.real), by_imag, by_real)


def _extreme(direction: str, z: Scalar, w: Scalar) -> Scalar:
    """Returns the greater or the lesser number. As among floats, NaN wins."""
    return select(is_nan(z) | (compare(direction, z, w) & ~is_nan(w)), z, w)


greater, lesser = partial(_extreme, "gt"), partial(_extreme, "lt")
