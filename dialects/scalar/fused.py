"""This module has error-free transformations of floats, and builds NumPy's missing fma on them.

The transformations use only Python's operators, so they serve arrays and expressions alike.
"""

from typing import Any, TypeVar

import numpy as np

from refc.elements import Array

Floats = TypeVar("Floats", bound=Any)


def fused_multiply_add(x: Array, y: Array, z: Array) -> Any:
    """Returns `x * y + z`, rounded once. Only a subnormal f64 is rounded twice."""
    dtype = x.dtype
    x, y, z = (value.astype(np.float64) for value in (x, y, z))
    if dtype != np.float64:  # The product of two narrower floats is exact in f64.
        return _sum_rounded_to_odd(x * y, z).astype(dtype)
    (x_part, x_power), (y_part, y_power) = np.frexp(x), np.frexp(y)
    product, product_lost = dekker_product(x_part, y_part)
    addend = np.ldexp(z, -(x_power + y_power))
    total, total_lost = exact_sum(product, addend)
    fused = np.ldexp(total + _sum_rounded_to_odd(product_lost, total_lost), x_power + y_power)
    is_ordinary = np.isfinite(product) & (product != 0)
    return np.where(is_ordinary, np.where(np.isfinite(addend), fused, z), x * y + z)


def exact_sum(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Returns the rounded sum and its rounding error, by Knuth's TwoSum."""
    total = x + y
    taken = total - x
    return total, (x - (total - taken)) + (y - taken)


def dekker_product(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Returns the rounded product of two f64 and its rounding error, without an fma.

    This is Dekker's method: halves of 26 bits multiply without rounding.
    """

    def halves(value: Floats) -> tuple[Floats, Floats]:
        spread = value * (2**27 + 1)
        high = spread - (spread - value)
        return high, value - high

    (a, b), (c, d) = halves(x), halves(y)
    return x * y, a * c - x * y + a * d + b * c + b * d


def _sum_rounded_to_odd(x: Array, y: Array) -> Array:
    """Returns the sum with an odd last bit if it is inexact, which makes a second rounding safe."""
    total, lost = exact_sum(x, y)
    is_even = np.asarray(total).view(np.int64) % 2 == 0
    return np.where(is_even & (np.abs(lost) > 0), np.nextafter(total, lost * np.inf), total)
