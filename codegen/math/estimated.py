"""This module has shorter formulas, for a GPU that estimates 2^x and 1/x in one instruction each.

They keep the bounds of `spec/numerics.md` for any estimates within those of `kernel.estimate`. Each
takes and gives f32. A formula for a 16-bit type needs only a few more bits than that type has.
"""

import math
from collections.abc import Callable
from functools import partial

from refc.codegen.builder import Estimated
from refc.codegen.math import special
from refc.codegen.math.exponential import LOG2_E, exp_of_f32
from refc.dialects.core.types import ELEMENTS, F32, ElementType
from refc.dialects.scalar.expression import Scalar, clamp, constant, fma, minimum, select
from refc.dialects.scalar.formulas.coefficients import fitted
from refc.dialects.scalar.formulas.elementary import logistic_argument
from refc.dialects.scalar.formulas.floats import with_sign_of

_F16, _BF16 = ELEMENTS["f16"], ELEMENTS["bf16"]


def _exp2(x: Scalar) -> Scalar:
    return Estimated(F32, (x,), "exp2")


def _reciprocal(x: Scalar) -> Scalar:
    return Estimated(F32, (x,), "reciprocal")


def _quotient(x: Scalar, y: Scalar) -> Scalar:
    """Returns x / y within little over half an ULP, if `y` is moderate and `x` is finite."""
    slope = _reciprocal(y)
    return fma(fma(-y, x * slope, x), slope, x * slope)


# Formulas for f32


def _exp(x: Scalar) -> Scalar:
    """Returns 2^k exp(r), by a polynomial. The estimate of 2^x is too far off for f32."""
    return exp_of_f32(clamp(x, -104.5, 89))


def _tanh_beyond(x: Scalar) -> Scalar:
    """Returns tanh(x) away from zero, near which this formula cancels."""
    return fma(_reciprocal(1 + _exp2(x * (2 * LOG2_E))), -2, 1)


def _tanh(x: Scalar) -> Scalar:
    size = abs(x)
    near = fma(x * x * fitted("tanh", x * x), size, size)
    return with_sign_of(select(size < 0.625, near, _tanh_beyond(size)), x)


# Formulas for f16 and bf16


def _exp2_keeping_subnormals(half: Scalar) -> Scalar:
    """Returns 2^(2 half). A bf16 has the subnormals that the estimate alone would flush."""
    return _exp2(half) * _exp2(half)


def _short_tanh(x: Scalar) -> Scalar:
    return select(abs(x) < 1 / 16, x * fma(x * x, -1 / 3, 1), _tanh_beyond(x))


def _short_erf(x: Scalar) -> Scalar:
    size, slope = minimum(abs(x), 3), 2 / math.sqrt(math.pi)
    beyond = 1 - _exp2(size * fitted("short_erf", size))
    return select(size < 1 / 16, x * fma(x * x, -slope / 3, slope), with_sign_of(beyond, x))


def _short_erfc(x: Scalar) -> Scalar:
    t = _reciprocal(fma(abs(x), 0.5, 1))
    half = fma(x * x, -LOG2_E / 2, fitted("short_erfc", t))
    tail = _exp2_keeping_subnormals(half) * t
    return select(x < 0, 2 - tail, tail)


def _divide_f16(x: Scalar, y: Scalar) -> Scalar:
    """Returns an x / y that rounds rightly to f16.

    No quotient of two f16 lies within half an ULP of f32 from a tie, unless it is on it.
    """
    slope = _reciprocal(y)
    first = x * slope
    remainder = fma(-y, first, x)  # This is NaN if an operand is infinite or the divisor is zero.
    return select(abs(remainder) > 0, fma(remainder, slope, first), first)


def _divide_bf16(x: Scalar, y: Scalar) -> Scalar:
    """Returns an x / y that rounds rightly to bf16.

    Only subnormal quotients lie near a tie, and f32 rounds those on to it.
    """
    # Both are scaled, so that neither the divisor nor its reciprocal is subnormal.
    scale = select(abs(y) < 2.0**-64, 2.0**24, constant(0.25, F32))
    return (x * scale) * _reciprocal(y * scale)


def _short_logistic(x: Scalar) -> Scalar:
    """Returns 1 / (1 + exp(-x)), scaled so that the subnormals of bf16 are within reach."""
    return _reciprocal(_exp2(fma(x, -LOG2_E, -24)) + 2.0**-24) * 2.0**-24


def recognised(node: Scalar) -> Scalar | None:
    """Returns a shorter form of `node` if it is a logistic, which has no primitive of its own."""
    if node.type not in FORMULAS or (x := logistic_argument(node)) is None:
        return None
    return _quotient(*node.args) if x.type is F32 else _short_logistic(x.to(F32)).to(x.type)


_FOR_16_BITS = {"tanh": _short_tanh, "erf": _short_erf, "erfc": _short_erfc}
FORMULAS: dict[ElementType, dict[str, Callable[..., Scalar]]] = {
    F32: {
        "exp": _exp,
        "tanh": _tanh,
        "erf": partial(special.erf_of_f32, exp2=_exp2),
        "erfc": partial(special.erfc, divide=_quotient),
    },
    _F16: _FOR_16_BITS | {"exp": lambda x: _exp2(x * LOG2_E), "div": _divide_f16},
    _BF16: _FOR_16_BITS
    | {"exp": lambda x: _exp2_keeping_subnormals(x * (LOG2_E / 2)), "div": _divide_bf16},
}
