"""A fused multiply-add on NumPy arrays. Formulas rely on it to find what a product lost."""

from typing import Any

import numpy as np

from refc.elements import Array


def fused_multiply_add(x: Array, y: Array, z: Array) -> Any:
    """`x * y + z`, rounded once. Only a subnormal f64 is rounded twice."""
    dtype = x.dtype
    x, y, z = (value.astype(np.float64) for value in (x, y, z))
    if dtype != np.float64:  # the product is exact
        return _sum_rounded_to_odd(x * y, z).astype(dtype)
    (x_part, x_power), (y_part, y_power) = np.frexp(x), np.frexp(y)
    product, product_lost = _exact_product(x_part, y_part)
    addend = np.ldexp(z, -(x_power + y_power))
    total, total_lost = _exact_sum(product, addend)
    fused = np.ldexp(total + _sum_rounded_to_odd(product_lost, total_lost), x_power + y_power)
    is_ordinary = np.isfinite(product) & (product != 0)
    return np.where(is_ordinary, np.where(np.isfinite(addend), fused, z), x * y + z)


def _exact_sum(x: Array, y: Array) -> tuple[Array, Array]:
    total = x + y
    taken = total - x
    return total, (x - (total - taken)) + (y - taken)


def _exact_product(x: Array, y: Array) -> tuple[Array, Array]:
    """Dekker's: halves of 26 bits multiply without rounding."""

    def halves(value: Array) -> tuple[Array, Array]:
        spread = value * (2**27 + 1)
        high = spread - (spread - value)
        return high, value - high

    (a, b), (c, d) = halves(x), halves(y)
    return x * y, a * c - x * y + a * d + b * c + b * d


def _sum_rounded_to_odd(x: Array, y: Array) -> Array:
    """An inexact sum gets an odd last bit, so that rounding it again is as good as once."""
    total, lost = _exact_sum(x, y)
    is_even = np.asarray(total).view(np.int64) % 2 == 0
    return np.where(is_even & (np.abs(lost) > 0), np.nextafter(total, lost * np.inf), total)
