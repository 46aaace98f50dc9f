"""Lowers elementary functions and activations."""

import math
from functools import partial

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.torch.aten.registry import Call, pointwise, rule


def _unary(name: str, call: Call, x: Array) -> Array:
    return xp.elementwise(name, xp.asarray(x, call.dtype))


_OPS = {
    **{name: name for name in ("sqrt", "rsqrt", "cbrt", "log", "tan", "tanh")},
    **{name: f"chlo.{name}" for name in ("acos", "asin", "atan", "acosh", "asinh", "atanh")},
    **{name: f"chlo.{name}" for name in ("cosh", "sinh", "erf", "erfc", "erf_inv", "lgamma")},
    "erfinv": "chlo.erf_inv",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sigmoid": "logistic",
    "sin": "sine",
    "cos": "cosine",
}
for _theirs, _ours in _OPS.items():
    rule(_theirs, f"prims.{_theirs}")(partial(_unary, _ours))

pointwise("atan2", "prims.atan2")(lambda y, x: xp.elementwise("atan2", y, x))
pointwise("exp2", "prims.exp2")(lambda x: xp.asarray(2, x.dtype) ** x)


def _logarithm(base: int, x: Array) -> Array:
    """The result is exact for a power of the base, since programs round it to count digits."""
    nearly = xp.log(x) * (1 / math.log(base))
    if x.dtype.is_complex:
        return nearly
    return xp.where((xp.asarray(base, x.dtype) ** xp.rint(nearly)).eq(x), xp.rint(nearly), nearly)


pointwise("log2", "prims.log2")(partial(_logarithm, 2))
pointwise("log10", "prims.log10")(partial(_logarithm, 10))


@pointwise("hypot", "prims.hypot")
def hypot(x: Array, y: Array) -> Array:
    return abs(xp.complex_of(x, y))


rule("relu")(lambda x: xp.maximum(x, 0))
pointwise("silu")(lambda x: x * xp.logistic(x))
pointwise("gelu")(xp.gelu)


@pointwise("hardshrink_backward", "softshrink_backward")
def shrink_backward(gradient: Array, x: Array, edge: Array) -> Array:
    return xp.where(abs(x) <= edge, 0, gradient)
