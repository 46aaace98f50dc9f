"""States what the spec says of each elementwise op, independently of how refc computes it."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from refc.conformance.suite import functions
from refc.elements import Array

Function = Callable[..., Any]


class Meaning(NamedTuple):
    """Defines an op's results for each kind of element that it takes."""

    arity: int
    kinds: str
    numbers: Function | None = None  # This takes arrays of bool, f64 or complex<f64>.
    # This takes Python integers and their width, and returns None where the result is undefined.
    integers: Function | None = None
    is_rounded_once: bool = True  # If this is False, the op is only approximated on real floats.
    # This selects the floats on which the op is tested, if it is not tested on all.
    domain: Function | None = None
    has_signed_zeros: bool = True
    # This is the size of the terms, where a result is the difference of larger ones.
    scale: float = 0
    gives_bits: bool = False  # An integer result is a bit pattern, so it cannot overflow.
    gives_reals: bool = False  # The op gives real results for complex operands.
    narrow: bool = False  # The op is tried on the narrow dtypes too.


def _exact(arity: int, kinds: str, function: Function, **more: Any) -> Meaning:
    """Defines an op that is the same function on integers and on other numbers."""
    return Meaning(arity, kinds, function, lambda *xs, bits: function(*xs), **more)


def _approximated(function: Function, kinds: str = "fc", arity: int = 1, **more: Any) -> Meaning:
    return Meaning(arity, kinds, function, is_rounded_once=False, **more)


def _special(function: Function, domain: Function | None = None, **more: Any) -> Meaning:
    return _approximated(np.vectorize(function, [float]), "f", domain=domain, **more)


def _on_bits(arity: int, function: Function, gives_bits: bool = False) -> Meaning:
    return Meaning(arity, "iu", integers=function, gives_bits=gives_bits, narrow=True)


def _quotient(x: int, y: int, bits: int) -> int | None:
    overflows = y == -1 and x == -(2 ** (bits - 1))
    return None if y == 0 or overflows else abs(x) // abs(y) * (1 if x * y > 0 else -1)


def _remainder(x: int, y: int, bits: int) -> int | None:
    quotient = _quotient(x, y, bits)
    return None if quotient is None else x - quotient * y


def _power(x: int, y: int, bits: int) -> int | None:
    return None if y < 0 or (abs(x) > 1 and y > bits) else int(x**y)


def _negated(x: int, bits: int) -> int | None:
    """An unsigned integer is negated as the signed one with its bits."""
    return None if abs(x) == 2 ** (bits - 1) else -x


def signed(x: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (x + half) % (2 * half) - half


def _shift(function: Function, gives_bits: bool = True) -> Meaning:
    def shifted(x: int, n: int, bits: int) -> Any:
        return function(x, n, bits) if 0 <= n < bits else None

    return _on_bits(2, shifted, gives_bits)


def _maximum(x: Array, y: Array) -> Array:
    """Computes IEEE 754's maximum, in which a NaN wins and +0 is above -0."""
    larger = np.maximum(x, y)
    return np.where((x == 0) & (y == 0), x + y, larger) if x.dtype.kind == "f" else larger


def _minimum(x: Array, y: Array) -> Array:
    return -_maximum(-x, -y) if x.dtype.kind == "f" else np.minimum(x, y)


def _clamp(least: Array, x: Array, most: Array) -> Array:
    return _minimum(_maximum(x, least), most)


def _atan2(y: Array, x: Array) -> Any:
    if y.dtype.kind == "f":
        return np.arctan2(y, x)
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


def _is_moderate(x: Array) -> Any:
    return (abs(x) >= 1 / 4) & (abs(x) <= 32)


def _is_off_poles(x: Array) -> Any:
    return _is_moderate(x) & ((x > 0) | (x != np.floor(x)))


def _has_plain_quotient(x: Array, y: Array) -> Any:
    """Selects the floats for which the spec's `x - trunc(x / y) * y` agrees with C's `fmod`."""
    is_exact = (x * 2 == np.floor(x * 2)) & (y * 2 == np.floor(y * 2))
    return np.isnan(x) | np.isnan(y) | (is_exact & (abs(x) <= 100) & (abs(y) <= 100))


def _is_plain_zeta(x: Array, q: Array) -> Any:
    return (x > 1) & (x < 8) & (q > 0) & _is_moderate(q)


def _is_plain_polygamma(n: Array, x: Array) -> Any:
    return np.isin(n, range(1, 6)) & (x > 0) & _is_moderate(x)


STABLEHLO = {
    "abs": _exact(1, "ifc", abs, gives_reals=True, narrow=True),
    "add": _exact(2, "biufc", operator.add, narrow=True),
    "subtract": _exact(2, "iufc", operator.sub, narrow=True),
    "multiply": _exact(2, "biufc", operator.mul, narrow=True),
    "divide": Meaning(2, "iufc", np.divide, _quotient, narrow=True),
    "remainder": Meaning(
        2, "iuf", np.fmod, _remainder, domain=_has_plain_quotient, has_signed_zeros=False
    ),
    "power": _approximated(np.power, "iufc", 2, integers=_power),
    "negate": Meaning(1, "iufc", np.negative, _negated, gives_bits=True, narrow=True),
    "sign": Meaning(
        1, "ifc", lambda x: np.where(x == 0, x, np.sign(x)), lambda x, bits: (x > 0) - (x < 0)
    ),
    "maximum": Meaning(2, "biufc", _maximum, lambda x, y, bits: max(x, y), narrow=True),
    "minimum": Meaning(2, "biufc", _minimum, lambda x, y, bits: min(x, y), narrow=True),
    "clamp": Meaning(3, "biufc", _clamp, lambda least, x, most, bits: min(max(x, least), most)),
    "and": _exact(2, "biu", operator.and_, narrow=True),
    "or": _exact(2, "biu", operator.or_, narrow=True),
    "xor": _exact(2, "biu", operator.xor, narrow=True),
    "not": _exact(1, "biu", operator.invert, gives_bits=True, narrow=True),
    "shift_left": _shift(lambda x, n, bits: x << n, gives_bits=False),
    "shift_right_logical": _shift(lambda x, n, bits: x % 2**bits >> n),
    "shift_right_arithmetic": _shift(lambda x, n, bits: signed(x, bits) >> n),
    "popcnt": _on_bits(1, lambda x, bits: (x % 2**bits).bit_count()),
    "count_leading_zeros": _on_bits(1, lambda x, bits: bits - (x % 2**bits).bit_length()),
    "floor": Meaning(1, "f", np.floor),
    "ceil": Meaning(1, "f", np.ceil),
    "round_nearest_even": Meaning(1, "f", np.rint),
    "round_nearest_afz": Meaning(1, "f", np.vectorize(functions.round_away)),
    "is_finite": Meaning(1, "f", np.isfinite, narrow=True),
    "real": Meaning(1, "fc", np.real, gives_reals=True),
    "imag": Meaning(1, "fc", np.imag, gives_reals=True),
    "sqrt": Meaning(1, "fc", np.sqrt),
    "rsqrt": _approximated(lambda x: 1 / np.sqrt(x)),
    "cbrt": _approximated(lambda x: np.cbrt(x) if x.dtype.kind == "f" else x ** (1 / 3)),
    "exponential": _approximated(np.exp),
    "exponential_minus_one": _approximated(np.expm1),
    "log": _approximated(np.log),
    "log_plus_one": _approximated(np.log1p),
    "logistic": _approximated(lambda x: 1 / (1 + np.exp(-x))),
    "sine": _approximated(np.sin),
    "cosine": _approximated(np.cos),
    "tan": _approximated(np.tan),
    "tanh": _approximated(np.tanh),
    "atan2": _approximated(_atan2, arity=2),
}

# CHLO has no spec. Its ops are held to the functions that they are named for, away from poles.
CHLO = {
    "acos": _approximated(np.arccos),
    "acosh": _approximated(np.arccosh),
    "asin": _approximated(np.arcsin),
    "asinh": _approximated(np.arcsinh),
    "atan": _approximated(np.arctan),
    "atanh": _approximated(np.arctanh),
    "cosh": _approximated(np.cosh),
    "sinh": _approximated(np.sinh),
    "tan": _approximated(np.tan),
    "conj": Meaning(1, "fc", np.conj),
    "square": Meaning(1, "fc", np.square),
    "erf": _special(math.erf),
    "erfc": _special(math.erfc),
    "erf_inv": _special(functions.erf_inv),
    "bessel_i1e": _special(functions.bessel_i1e, _is_moderate),
    "lgamma": _special(math.lgamma, _is_off_poles, scale=1),
    "digamma": _special(functions.digamma, _is_off_poles, scale=1),
    "zeta": _special(functions.zeta, _is_plain_zeta, arity=2),
    "polygamma": _special(functions.polygamma, _is_plain_polygamma, arity=2),
    "mulhi": Meaning(2, "iu", integers=lambda x, y, bits: x * y >> bits),
    "is_inf": Meaning(1, "f", np.isinf),
    "is_pos_inf": Meaning(1, "f", np.isposinf),
    "is_neg_inf": Meaning(1, "f", np.isneginf),
}

MEANINGS = {f"stablehlo.{name}": meaning for name, meaning in STABLEHLO.items()} | {
    f"chlo.{name}": meaning._replace(has_signed_zeros=False) for name, meaning in CHLO.items()
}
