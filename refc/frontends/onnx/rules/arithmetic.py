"""Lowers elementwise arithmetic, comparisons and logic."""

import math
import operator
from functools import partial, reduce

from refc.dialects.core.types import F32, F64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.operands import chosen, number_of, scalar
from refc.frontends.onnx.registry import rule

rule("Add")(lambda x, y: x + y)
rule("Sub")(lambda x, y: x - y)
rule("Mul")(lambda x, y: x * y)
rule("Div")(lambda x, y: x / y)
rule("Neg")(lambda x: -x)
rule("Abs")(lambda x: abs(x))
rule("Reciprocal")(lambda x: 1 / x)
rule("Sum")(lambda *xs: reduce(operator.add, xs))
rule("Max")(lambda *xs: reduce(xp.maximum, xs))
rule("Min")(lambda *xs: reduce(xp.minimum, xs))
rule("Mean")(lambda *xs: (reduce(operator.add, map(Array.widened, xs)) / len(xs)).to(xs[0].dtype))
rule("Sign")(lambda x: xp.minimum(x, 1) if x.dtype.kind == "u" else xp.elementwise("sign", x))


def _function(name: str, x: Array) -> Array:
    """Older opsets allow `Erf` on integers."""
    return xp.elementwise(name, x if x.dtype.is_float else x.to(F32)).to(x.dtype)


_FUNCTIONS = {
    **{op: op.lower() for op in ("Sqrt", "Log", "Tan", "Tanh", "Floor", "Ceil")},
    **{op: f"chlo.{op.lower()}" for op in ("Acos", "Asin", "Atan", "Acosh", "Asinh", "Atanh")},
    **{op: f"chlo.{op.lower()}" for op in ("Cosh", "Sinh", "Erf")},
    "Exp": "exponential",
    "Expm1": "exponential_minus_one",
    "Log1p": "log_plus_one",
    "Sigmoid": "logistic",
    "Sin": "sine",
    "Cos": "cosine",
    "Round": "round_nearest_even",
}
for _op, _name in _FUNCTIONS.items():
    rule(_op)(partial(_function, _name))


@rule("Pow")
def power(x: Array, exponent: Array) -> Array:
    """The result has the type of `x`, whatever the exponent's is."""
    base = x.to(F64) if x.dtype.is_integer and exponent.dtype.is_float else x.widened()
    number = number_of(exponent)
    if number is not None and number in xp.SIMPLE_POWERS:
        result = xp.SIMPLE_POWERS[number](base)
        return result.broadcast(xp.broadcast_shapes(x.shape, exponent.shape)).to(x.dtype)
    return (base ** exponent.to(base.dtype)).to(x.dtype)


@rule("Mod")
def mod(x: Array, y: Array, *, fmod: int) -> Array:
    if fmod or x.dtype.kind == "u":
        return x % y
    return xp.copysign(xp.mod(x, y), y) if x.dtype.is_float else xp.mod(x, y)


@rule("Clip")
def clip(x: Array, min: Array | None, max: Array | None) -> Array:
    for limit, choose in ((min, xp.maximum), (max, xp.minimum)):
        x = x if limit is None else choose(x, scalar(limit).to(x.dtype))
    return x


rule("Equal")(lambda x, y: x.eq(y))
rule("Less")(lambda x, y: x < y)
rule("LessOrEqual")(lambda x, y: x <= y)
rule("Greater")(lambda x, y: x > y)
rule("GreaterOrEqual")(lambda x, y: x >= y)
rule("Where")(xp.where)
rule("IsNaN")(xp.isnan)


@rule("IsInf")
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    x = x.widened()
    return (x.eq(-math.inf) & bool(detect_negative)) | (x.eq(math.inf) & bool(detect_positive))


rule("And", "BitwiseAnd")(lambda x, y: x & y)
rule("Or", "BitwiseOr")(lambda x, y: x | y)
rule("Xor", "BitwiseXor")(lambda x, y: x ^ y)
rule("Not", "BitwiseNot")(lambda x: ~x)


@rule("BitShift")
def bit_shift(x: Array, count: Array, *, direction: str) -> Array:
    right = "shift_right_arithmetic" if x.dtype.kind == "i" else "shift_right_logical"
    name = chosen("direction", direction, {"LEFT": "shift_left", "RIGHT": right})
    return xp.elementwise(name, x, count)
