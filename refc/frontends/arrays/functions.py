"""This module defines elementwise functions, under the names that NumPy gives them."""

import math
from collections.abc import Callable
from functools import partial

from refc.dialects.core.types import BOOL, integer_type
from refc.frontends.arrays.core import Array, Operand, bitcast, elementwise, full, where

exp, expm1 = partial(elementwise, "exponential"), partial(elementwise, "exponential_minus_one")
log, log1p = partial(elementwise, "log"), partial(elementwise, "log_plus_one")
sqrt, rsqrt = partial(elementwise, "sqrt"), partial(elementwise, "rsqrt")
sin, cos = partial(elementwise, "sine"), partial(elementwise, "cosine")
tanh, logistic = partial(elementwise, "tanh"), partial(elementwise, "logistic")
floor, ceil = partial(elementwise, "floor"), partial(elementwise, "ceil")
rint = partial(elementwise, "round_nearest_even")
erf, erfc = partial(elementwise, "chlo.erf"), partial(elementwise, "chlo.erfc")
maximum, minimum = partial(elementwise, "maximum"), partial(elementwise, "minimum")


def clip(x: Array, least: Operand, greatest: Operand) -> Array:
    return minimum(maximum(x, least), greatest)


def trunc(x: Array) -> Array:
    return where(x < 0, ceil(x), floor(x))


def conj(x: Array) -> Array:
    return elementwise("chlo.conj", x) if x.dtype.is_complex else x


def isnan(x: Array) -> Array:
    return x.ne(x)


def isinf(x: Array) -> Array:
    if x.dtype.is_complex:
        return isinf(x.real) | isinf(x.imag)
    return abs(x).eq(math.inf) if x.dtype.is_float else full(x.shape, False, BOOL)


def signbit(x: Array) -> Array:
    return (bitcast(x, integer_type(x.dtype.bits)) if x.dtype.is_float else x) < 0


def copysign(x: Array, sign: Array) -> Array:
    return where(signbit(sign), -abs(x), abs(x))


def _has_other_sign(remainder: Array, divisor: Array) -> Array:
    return remainder.ne(0) & (remainder < 0).ne(divisor < 0)


def mod(x: Array, y: Array) -> Array:
    """Computes Python's `%`, whose result has the sign of `y`."""
    remainder = x % y
    return where(_has_other_sign(remainder, y), remainder + y, remainder)


def floor_divide(x: Array, y: Array) -> Array:
    """Computes Python's `//`. For floats, `floor(x / y)` would round the quotient too early."""
    remainder = x % y
    correction = _has_other_sign(remainder, y).to(x.dtype)
    if not x.dtype.is_float:
        return x / y - correction
    nearly = (x - remainder) / y - correction
    whole = floor(nearly) + (nearly - floor(nearly) > 0.5).to(x.dtype)
    return where(y.eq(0), x / y, where(whole.eq(0), copysign(whole, x / y), whole))


def logaddexp(x: Array, y: Array) -> Array:
    return where(isinf(x) & x.eq(y), x, maximum(x, y) + log1p(exp(-abs(x - y))))


# These exponents need no `power`, which is slower and less accurate.
SIMPLE_POWERS: dict[complex, Callable[[Array], Array]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: sqrt,
    -0.5: rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}
