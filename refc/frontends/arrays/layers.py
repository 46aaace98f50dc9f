"""This module defines activations and normalizations, in the forms that the compiler fuses."""

import math

from refc.frontends.arrays.core import Array, Operand, asarray
from refc.frontends.arrays.functions import conj, erf, rsqrt, tanh
from refc.frontends.arrays.reductions import Axes, mean


def gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    """Returns x * weight + bias, in the type of `x`."""
    x = x if weight is None else x * weight.to(x.dtype)
    return x if bias is None else x + bias.to(x.dtype)


def standardize(x: Array, axes: Axes, epsilon: Operand) -> tuple[Array, Array, Array]:
    """Returns (x - mean) / deviation, the mean, and 1 / deviation. Narrow floats give f32."""
    centre = mean(x.widened(), axes, keep=True)
    centred = x.widened() - centre
    scale = rsqrt(mean(centred * centred, axes, keep=True) + asarray(epsilon, centre.dtype))
    return centred * scale, centre, scale


def rms_normalize(x: Array, axes: Axes, epsilon: Operand) -> tuple[Array, Array]:
    """Returns x / rms and 1 / rms, where rms is the root mean square. Narrow floats give f32."""
    x = x.widened()
    scale = rsqrt(mean(x * conj(x), axes, keep=True) + asarray(epsilon, x.dtype))
    return x * scale, scale
