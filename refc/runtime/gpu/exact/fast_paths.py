"""This module runs the device's own instructions, and an exact routine only where they may err.

The routines of `subnormals.py` and `soft_float.py` take 20 to 200 instructions, and few values need
them.
"""

import operator
from collections.abc import Callable
from functools import reduce

from refc.runtime.gpu.exact import soft_float
from refc.spirv.function import Value, extended, fma

Routine = Callable[..., Value]

_SLOPE_ERROR = 2.0**-19  # This relative error is several times what Vulkan and OpenCL allow.


def is_tiny(x: Value) -> Value:
    """Returns whether `x` is below the root of the least normal number, and not zero.

    No sum, product or fma of other numbers is subnormal.
    """
    least = (x.type.bias + 1) // 2 << x.type.mantissa
    return (x.bits << 1) - 1 < 2 * least - 1  # The shift drops the sign, and zero wraps around.


def unless_tiny(plain: Routine, exact: Routine) -> Routine:
    def write(*xs: Value) -> Value:
        has_tiny = reduce(operator.or_, map(is_tiny, xs))
        return has_tiny.f.only_if(has_tiny, lambda: exact(*xs), plain(*xs), is_rare=True)

    return write


def _corrected(
    estimate: Value, remainder: Callable[[Value], Value], slope: Value
) -> tuple[Value, Value]:
    """Applies Newton's method, and returns whether the result is surely the nearest float.

    Times `slope`, the remainder is the distance to the true value, within `_SLOPE_ERROR`. If a
    slightly longer step still rounds back to the estimate, then so does the true value.
    """
    for _ in soft_float.newton_steps(estimate.type):
        estimate = fma(remainder(estimate), slope, estimate)
    beyond = fma(remainder(estimate), slope * (1 + 4 * _SLOPE_ERROR), estimate)
    return estimate, beyond.eq(estimate)


def divide(x: Value, y: Value) -> Value:
    """Divides. Like `square_root`, it needs an fma that is fused."""
    slope, negated = y.like(1) / y, -y
    first = x * slope
    quotient, is_right = _corrected(first, lambda q: fma(negated, q, x), slope)
    is_right &= abs(fma(negated, slope, y.like(1))) < _SLOPE_ERROR
    is_right &= ~is_tiny(x) & (abs(y) < 2.0 ** (y.type.bias // 2 - 1))  # Then nothing underflows.
    signed = quotient.with_sign_of(first)  # The correction loses the sign of a zero.
    return x.f.only_if(~is_right, lambda: soft_float.divide(x, y), signed, is_rare=True)


def square_root(x: Value) -> Value:
    first = extended("sqrt", x)
    slope = x.like(0.5) / first
    root, is_right = _corrected(first, lambda root: fma(-root, root, x), slope)
    is_right &= (abs(fma(root, slope, x.like(-0.5))) < _SLOPE_ERROR / 2) & ~is_tiny(x)
    return x.f.only_if(~is_right, lambda: soft_float.square_root(x), root, is_rare=True)
