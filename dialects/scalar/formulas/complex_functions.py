"""This module has complex exponentials, logarithms, and circular and hyperbolic functions.

On a branch cut, the sign of a zero says which side a number is on.
"""

import math
from collections.abc import Callable

from refc.dialects.core.types import F64
from refc.dialects.scalar.expression import Scalar, complex_of, constant, fma, maximum, select
from refc.dialects.scalar.formulas import elementary as real
from refc.dialects.scalar.formulas.complex_arithmetic import (
    divide,
    extent,
    has_infinity,
    log_of_scale,
    moderated,
    norm,
    over_i,
    scale_for,
    sqrt,
    times,
    times_i,
)
from refc.dialects.scalar.formulas.floats import (
    accurate_dot,
    accurate_sum,
    at_least,
    exact_product,
    first_of,
    with_sign_of,
)

_LARGE = 2.0**60  # Adding 1 to this changes nothing.
_STEP = 600  # Its exp is finite, and subtracting it from a large argument is exact.


def _stepped(x: Scalar) -> tuple[Scalar, Callable[[Scalar, Scalar], Scalar]]:
    """Returns x less some steps, and a multiplication that makes up for them in exp(x).

    exp(x) itself may overflow, though its product with a sine does not.
    """
    one = constant(1, F64)
    taken = [x > 100 + _STEP, x > 100 + 2 * _STEP]
    first, second = (select(is_taken, math.exp(_STEP), one) for is_taken in taken)

    def product(small: Scalar, large: Scalar) -> Scalar:
        return select(small.eq(0), small, small * first * second * large)

    return first_of((taken[1], x - 2 * _STEP), (taken[0], x - _STEP), otherwise=x), product


@at_least(F64)
def exp(z: Scalar) -> Scalar:
    x, product = _stepped(z.real)
    length = real.exp(x)
    return complex_of(product(real.cos(z.imag), length), product(real.sin(z.imag), length))


@at_least(F64)
def expm1(z: Scalar) -> Scalar:
    """Returns exp(z) - 1. Near 0, its real part is taken as expm1(x) cos(y) - 2 sin(y / 2)^2."""
    whole, half_sine = exp(z), real.sin(0.5 * z.imag)
    near = fma(real.expm1(z.real), real.cos(z.imag), -2 * half_sine * half_sine)
    return complex_of(select(abs(z.real) < 1, near, whole.real - 1), whole.imag)


def _norm_plus(offset: Scalar, z: Scalar) -> Scalar:
    """Returns offset + |z|^2 accurately, however much they cancel."""
    (xx, xx_lost), (yy, yy_lost) = exact_product(z.real, z.real), exact_product(z.imag, z.imag)
    return accurate_sum(offset, xx, yy, xx_lost, yy_lost)


def _log_modulus(z: Scalar) -> Scalar:
    """Returns log |z|, which is accurate unless |z| is near 1."""
    finite = 0.5 * real.log(norm(moderated(z))) - log_of_scale(extent(z))
    return select(has_infinity(z), math.inf, finite)


def _log(z: Scalar, excess: Scalar) -> Scalar:
    """Returns log(z), given that `excess` is |z|^2 - 1."""
    is_near = (excess > -0.75) & (excess < _LARGE)
    length = select(is_near, 0.5 * real.log1p(excess), _log_modulus(z))
    return complex_of(length, real.atan2(z.imag, z.real))


@at_least(F64)
def log(z: Scalar) -> Scalar:
    return _log(z, _norm_plus(constant(-1, F64), z))


@at_least(F64)
def log1p(z: Scalar) -> Scalar:
    return _log(complex_of(1 + z.real, z.imag), _norm_plus(2 * z.real, z))


@at_least(F64)
def power(z: Scalar, w: Scalar) -> Scalar:
    return first_of((w.eq(0) | z.eq(1), 1), (z.eq(0) & (w.real > 0), 0), otherwise=exp(w * log(z)))


@at_least(F64)
def logistic(z: Scalar) -> Scalar:
    is_left = z.real < 0
    decay = exp(select(is_left, z, -z))
    return divide(select(is_left, decay, 1), 1 + decay)


def _sinh_and_cosh(z: Scalar) -> tuple[Scalar, Scalar]:
    x, product = _stepped(abs(z.real))
    odd, even, side = real.sinh(x), real.cosh(x), with_sign_of(1, z.real)
    sine, cosine = real.sin(z.imag), real.cos(z.imag)
    return (
        complex_of(product(side * cosine, odd), product(sine, even)),
        complex_of(product(cosine, even), product(side * sine, odd)),
    )


@at_least(F64)
def sinh(z: Scalar) -> Scalar:
    return _sinh_and_cosh(z)[0]


@at_least(F64)
def cosh(z: Scalar) -> Scalar:
    return _sinh_and_cosh(z)[1]


@at_least(F64)
def tanh(z: Scalar) -> Scalar:
    """Returns (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), in which nothing cancels."""
    x, y = z.real, z.imag
    odd, cosine = real.sinh(x), real.cos(y)
    height, divisor = real.sin(y) * cosine, fma(odd, odd, cosine * cosine)
    near = complex_of(odd * real.sqrt(fma(odd, odd, 1)) / divisor, height / divisor)
    decay = real.exp(-abs(x))
    far = complex_of(
        with_sign_of(1, x),
        select(decay.eq(0), 0 * with_sign_of(1, height), 4 * height * decay * decay),
    )
    return select(abs(x) > 20, far, near)


def sin(z: Scalar) -> Scalar:
    return over_i(sinh(times_i(z)))


def cos(z: Scalar) -> Scalar:
    return cosh(times_i(z))


def tan(z: Scalar) -> Scalar:
    return over_i(tanh(times_i(z)))


@at_least(F64)
def asin_acos_kernel(z: Scalar) -> Scalar:
    """Returns the side that makes asin's angle with x, and the size of asin's imaginary part.

    This is Kahan's method, from the roots of 1 - z and 1 + z. In the first quadrant all its terms
    are positive.
    """
    x, y = abs(z.real), abs(z.imag)
    below, above = sqrt(complex_of(1 - x, y)), sqrt(complex_of(1 + x, y))
    side = accurate_dot(below.real, above.real, below.imag, above.imag)
    height = real.asinh(accurate_dot(below.real, above.imag, below.imag, above.real))
    far = complex_of(y, _log_modulus(z) + math.log(2))
    return select((x > _LARGE) | (y > _LARGE), far, complex_of(side, height))


@at_least(F64)
def asin(z: Scalar) -> Scalar:
    w = asin_acos_kernel(z)
    return complex_of(real.atan2(z.real, w.real), with_sign_of(w.imag, z.imag))


@at_least(F64)
def acos(z: Scalar) -> Scalar:
    w = asin_acos_kernel(z)
    return complex_of(real.atan2(w.real, z.real), with_sign_of(w.imag, -z.imag))


def asinh(z: Scalar) -> Scalar:
    return over_i(asin(times_i(z)))


def acosh(z: Scalar) -> Scalar:
    w = acos(z)
    return complex_of(abs(w.imag), with_sign_of(w.real, z.imag))


@at_least(F64)
def atanh(z: Scalar) -> Scalar:
    """Returns log((1 + z) / (1 - z)) / 2."""
    x, y = abs(z.real), z.imag
    is_far = (x > _LARGE) | (abs(y) > _LARGE)
    width = first_of(
        (has_infinity(z), 0),
        (is_far, x * scale_for(extent(z)) / norm(moderated(z)) * scale_for(extent(z))),
        (x.eq(1) & (abs(y) < 1 / _LARGE), 0.5 * (math.log(2) - real.log(abs(y)))),
        otherwise=0.25 * real.log1p(4 * x / norm(complex_of(1 - x, y))),
    )
    angle = real.atan2(2 * y, 0 - _norm_plus(constant(-1, F64), z))
    angle = select(is_far & y.eq(y), with_sign_of(math.pi, y), angle)
    return complex_of(with_sign_of(width, z.real), 0.5 * angle)


def atan(z: Scalar) -> Scalar:
    return over_i(atanh(times_i(z)))


@at_least(F64)
def atan2(y: Scalar, x: Scalar) -> Scalar:
    """Returns -i log((x + i y) / sqrt(x^2 + y^2))."""
    scale = scale_for(maximum(extent(x), extent(y)))
    x, y = times(x, scale), times(y, scale)
    ahead, behind = x + times_i(y), x - times_i(y)
    return over_i(log(divide(ahead, sqrt(ahead * behind))))
