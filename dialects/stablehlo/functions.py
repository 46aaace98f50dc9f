"""This module gives the interpreter its own meanings of the functions that have long formulas.

If the interpreter ran the formula that is compiled, a mistake in it would show in no comparison of
the two. So these come from NumPy and Python, in a wider type, and are rounded once. A function that
is one primitive, such as a real `exponential`, has such a meaning already.
"""

import math
import re
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from refc.dialects.core.op import Op
from refc.dialects.core.types import F64, ElementType, element_of
from refc.dialects.scalar.primitives import converted
from refc.elements import Array

Function = Callable[..., Any]


def _logistic(x: Array) -> Any:
    decay = np.exp(np.where(x.real < 0, x, -x))
    return np.where(x.real < 0, decay, 1) / (1 + decay)


def _erf_inv(x: float) -> float:
    """Refines the quantile of the normal distribution by a step of Newton's method."""
    size = abs(x)
    if not 0 < size < 1:
        return x if size == 0 else math.copysign(math.inf, x) if size == 1 else math.nan
    y = -NormalDist().inv_cdf((1 - size) / 2) / math.sqrt(2) if size > 1e-5 else size / _ERF_SLOPE
    excess = math.erf(y) - size if size < 0.5 else (1 - size) - math.erfc(y)
    return math.copysign(y - excess * math.exp(y * y) / _ERF_SLOPE, x)


def _lgamma(x: float) -> float:
    return math.inf if x <= 0 and x == np.floor(x) else math.lgamma(x)


def _by_element(function: Callable[[float], float]) -> Function:
    return lambda x: np.vectorize(function, [np.float64])(x.astype(np.float64))


_ERF_SLOPE = 2 / math.sqrt(math.pi)
_BOTH: dict[str, Function] = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "cosh": np.cosh,
    "sinh": np.sinh,
    "logistic": _logistic,
}
_IN_F64 = _BOTH | {"erf_inv": _by_element(_erf_inv)}
# Python's `lgamma` is too coarse for f64 near its zeros.
_NARROWER = _IN_F64 | {"lgamma": _by_element(_lgamma)}
_COMPLEX: dict[str, Function] = _BOTH | {
    "abs": np.abs,
    "atan2": lambda y, x: -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)),
    "cbrt": lambda z: np.cbrt(abs(z)) * np.exp(1j * (np.angle(z) / 3)),
    "cosine": np.cos,
    "divide": np.divide,
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "log": np.log,
    "power": lambda z, w: np.exp(w * np.log(z)),
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "sign": lambda z: z / abs(z),
    "sine": np.sin,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
# For some type, each of these has no meaning above.
_ALL_FORMULAS = re.compile(
    r"chlo\.(broadcast_)?(bessel_i1e|digamma|lgamma|polygamma|zeta)|stablehlo\.log_plus_one"
    r"|math\.(a(sin|cos|tan)h?|sinh|cosh)"
    r"|complex\.(abs|atan2|div|exp|expm1|log|log1p|powi?|r?sqrt|sign|sin|cos|tanh?)"
)


def meaning_of(op: str, element: ElementType) -> Function | None:
    name = op.partition(".")[2].removeprefix("broadcast_")
    if element.is_complex:
        return _COMPLEX.get(name)
    return (_IN_F64 if element is F64 else _NARROWER).get(name) if element.is_float else None


def has_only_its_formula(op: Op) -> bool:
    """Returns whether the interpreter approximates the op by the formula that is compiled."""
    if not _ALL_FORMULAS.fullmatch(op.name):
        return False
    element = element_of(op.operands[-1])
    if op.dialect_name() == "stablehlo":
        return element.is_complex
    return op.dialect_name() != "chlo" or not meaning_of(op.name, element)


def applied(
    meaning: Function, arrays: Sequence[Array], result: ElementType, formula: Function
) -> Array:
    """Computes `meaning` in a wider type, and rounds it to `result`.

    Libraries disagree on complex numbers that lie on an axis or are not finite, and the spec leaves
    those open. For them, `formula` gives refc's choice.
    """
    arrays = np.broadcast_arrays(*arrays)
    is_complex, is_f64 = arrays[0].dtype.kind == "c", result.part is F64
    wide: Any = np.result_type(np.longdouble if is_f64 else np.float64, 1j if is_complex else 1)
    with np.errstate(all="ignore"):
        exact = np.asarray(meaning(*(x.astype(wide) for x in arrays)))
        if not (is_complex or is_f64):
            return converted(exact, result)
        rounded = exact.astype(result.dtype)
    if is_complex:
        plain = [np.isfinite(x) & (x.real != 0) & (x.imag != 0) for x in arrays]
        if (special := ~np.all([np.isfinite(exact), *plain], 0)).any():
            rounded[special] = formula(*(x[special] for x in arrays))
    return rounded
