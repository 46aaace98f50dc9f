"""The ways to compare a result with what is expected. Each says which elements agree."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refc.elements import NAMES, Array, bits_of, kind_of, raw

Comparison = Callable[[Array, Array], Array]

# The tolerance rule: an element may be off by this share of its result's scale.
TOLERANCES = {"f64": 1e-12, "f32": 1e-4, "f16": 2.0**-7, "bf16": 2.0**-5}


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Returns whether the type is a float or a complex type."""
    return kind_of(dtype) in "fc"


def _parts(x: Array) -> Array:
    """Returns real numbers, with a last dimension for the one or two parts of each element."""
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x[..., None]


def equal(actual: Array, expected: Array) -> Array:
    """Compares numbers, so the two zeros are equal. So are two NaNs, so a test can expect one."""
    x, y = _parts(actual), _parts(expected)
    return np.asarray(((x == y) | ((x != x) & (y != y))).all(-1))


def identical(actual: Array, expected: Array) -> Array:
    if not is_inexact(actual.dtype):
        return equal(actual, expected)
    return np.asarray(raw(actual) == raw(expected))


def near(actual: Array, expected: Array, atol: float, rtol: float = 0) -> Array:
    """NaNs and infinities must match, and integers be equal."""
    if not is_inexact(actual.dtype):
        return equal(actual, expected)
    with np.errstate(all="ignore"):
        x, y = (_parts(side).astype(np.float64) for side in (actual, expected))
        return np.asarray(np.isclose(x, y, rtol, atol, equal_nan=True).all(-1))


def within_ulps(actual: Array, expected: Array, least: int, most: int) -> Array:
    """Counts the floats between the two. All NaNs are equal, and infinitely far from others."""
    x, y = _parts(actual), _parts(expected)
    with np.errstate(all="ignore"):
        wide_x, wide_y = x.astype(np.float64), y.astype(np.float64)
    is_signed = NAMES.get(x.dtype) != "f8E8M0FNU"
    magnitude = np.uint64(2 ** (bits_of(x.dtype) - is_signed) - 1)
    a, b = (raw(side).astype(np.uint64) & magnitude for side in (x, y))
    is_opposite = np.signbit(wide_x) != np.signbit(wide_y)
    distance = np.where(is_opposite, a + b, np.maximum(a, b) - np.minimum(a, b))
    distance[~(np.isfinite(wide_x) & np.isfinite(wide_y))] = np.iinfo(np.uint64).max
    distance[(wide_x == wide_y) | (np.isnan(wide_x) & np.isnan(wide_y))] = 0
    worst = distance.max(-1)
    return np.asarray((least <= worst) & (worst <= most))


def within_tolerance_rule(actual: Array, expected: Array) -> Array:
    """Follows `spec/numerics.md`. The scale is the largest finite magnitude that is expected."""
    parts = _parts(expected)
    if NAMES.get(parts.dtype) not in TOLERANCES:
        return equal(actual, expected)
    with np.errstate(all="ignore"):
        magnitudes = np.abs(parts.astype(np.float64))
    scale = magnitudes[np.isfinite(magnitudes)].max(initial=0)
    return near(actual, expected, TOLERANCES[NAMES[parts.dtype]] * scale)
