"""Lowers elementwise arithmetic, comparisons, logic and conversions."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from refc.dialects.core.types import BOOL, I32, I64, ElementType
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Operand
from refc.frontends.torch.aten.dtypes import element_type
from refc.frontends.torch.aten.registry import Call, pointwise, promoted, rule

Binary = Callable[[Array, Array], Array]


def _rounded_once(combine: Binary, call: Call, x: Operand, y: Operand) -> Array:
    """Keeps a narrow float type for one op, which computes in f32 anyway and is native on a GPU."""
    if isinstance(x, Array) and isinstance(y, Array) and x.dtype is y.dtype is call.dtype:
        return combine(x, y)
    return combine(promoted(x, call.dtype), promoted(y, call.dtype))


def _scaled(combine: Binary, call: Call, x: Operand, y: Operand, alpha: Any = 1) -> Array:
    if isinstance(alpha, int | float) and alpha == 1:
        return _rounded_once(combine, call, x, y)
    return combine(promoted(x, call.dtype), promoted(y, call.dtype) * promoted(alpha, call.dtype))


rule("add", "prims.add")(partial(_scaled, operator.add))
rule("sub", "prims.sub")(partial(_scaled, operator.sub))
rule("mul", "prims.mul")(partial(_rounded_once, operator.mul))
rule("maximum", "prims.maximum")(partial(_rounded_once, xp.maximum))
rule("minimum", "prims.minimum")(partial(_rounded_once, xp.minimum))


def _divisor(call: Call, y: Operand) -> Array:
    """Converts the divisor of a rounding division, and checks that an integer is not zero."""
    divisor = xp.asarray(y, call.dtype).widened()
    if divisor.dtype.is_integer and not (isinstance(y, int) and y):
        xp.check(xp.all_of(divisor.ne(0)), f"{call.node.target} divides an integer by zero")
    return divisor


@rule("div", "prims.div", "true_divide.Tensor", "true_divide.Scalar")
def div(call: Call, x: Operand, y: Operand, rounding_mode: str | None = None) -> Array:
    if rounding_mode is None and not call.dtype.is_integer:
        return _rounded_once(operator.truediv, call, x, y)
    if rounding_mode == "floor":
        return floor_divide(call, x, y)
    if call.dtype.is_integer:
        return promoted(x, call.dtype) / _divisor(call, y)
    return xp.trunc(_rounded_once(operator.truediv, call, x, y).to(call.dtype))


@rule("prims::fma")  # Inductor defines this op.
def fma(call: Call, x: Operand, y: Operand, z: Operand) -> Any:
    return promoted(x, call.dtype) * promoted(y, call.dtype) + promoted(z, call.dtype)


@rule("floor_divide")
def floor_divide(call: Call, x: Operand, y: Operand) -> Array:
    divisor = _divisor(call, y) if call.dtype.is_integer else promoted(y, call.dtype)
    return xp.floor_divide(promoted(x, call.dtype), divisor)


@rule("remainder", "prims.remainder")
def remainder(call: Call, x: Operand, y: Operand) -> Array:
    return xp.mod(xp.asarray(x, call.dtype).widened(), _divisor(call, y))


@rule("fmod", "prims.fmod")
def fmod(call: Call, x: Operand, y: Operand) -> Array:
    return xp.asarray(x, call.dtype).widened() % _divisor(call, y)


@rule("pow", "prims.pow")
def power(call: Call, x: Operand, exponent: Operand) -> Array:
    base = xp.asarray(x, call.dtype).widened()
    if isinstance(exponent, int | float) and exponent in xp.SIMPLE_POWERS:
        return xp.SIMPLE_POWERS[exponent](base)
    if base.dtype is BOOL:
        return base | ~xp.asarray(exponent, BOOL)
    return base ** xp.asarray(exponent, call.dtype).widened()


rule("neg", "prims.neg", "_neg_view")(lambda x: -x)
rule("abs", "prims.abs")(lambda x: abs(x))
pointwise("reciprocal", "prims.reciprocal")(lambda x: 1 / x)
pointwise("fmax", "prims.fmax")(lambda x, y: xp.where((x > y) | xp.isnan(y), x, y))
pointwise("fmin", "prims.fmin")(lambda x, y: xp.where((x < y) | xp.isnan(y), x, y))
pointwise("copysign")(xp.copysign)


@rule("sign", "prims.sign")
def sign(x: Array) -> Array:
    """The sign of NaN is 0."""
    return x if x.dtype is BOOL else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@rule("clamp")
def clamp(call: Call, x: Array, least: Operand | None, greatest: Operand | None) -> Array:
    x = x.to(call.dtype)
    for limit, choose in ((least, xp.maximum), (greatest, xp.minimum)):
        x = x if limit is None else choose(x, xp.asarray(limit, call.dtype))
    return x


rule("clamp_min")(lambda call, x, least: clamp(call, x, least, None))
rule("clamp_max")(lambda call, x, greatest: clamp(call, x, None, greatest))


def _rounding(to_whole: Callable[[Array], Array], x: Array) -> Array:
    return to_whole(x) if x.dtype.is_float else x


rule("floor", "prims.floor")(partial(_rounding, xp.floor))
rule("ceil", "prims.ceil")(partial(_rounding, xp.ceil))
rule("trunc", "prims.trunc")(partial(_rounding, xp.trunc))
rule("round.default", "prims.round")(partial(_rounding, xp.rint))


@pointwise("round.decimals")
def round_decimals(x: Array, decimals: int) -> Array:
    unit = 10.0 ** abs(decimals)
    return xp.rint(x * unit) / unit if decimals >= 0 else xp.rint(x / unit) * unit


@rule("nextafter", "prims.nextafter")
def nextafter(call: Call, x: Array, towards: Array) -> Array:
    return xp.elementwise("chlo.next_after", x.to(call.dtype), towards.to(call.dtype))


@pointwise("gcd", "prims.gcd")
def gcd(x: Array, y: Array) -> Array:
    def step(a: Array, b: Array) -> list[Array]:
        return [xp.where(b.eq(0), a, b), xp.where(b.eq(0), b, a % b)]

    return xp.while_loop(lambda _, b: xp.any_of(b.ne(0)), step, xp.broadcast_all(abs(x), abs(y)))[0]


# Comparisons


def common_type(call: Call) -> ElementType:
    """Returns the type to which the first two arguments are promoted."""
    stand_ins = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    x, y = (stand_ins.get(type(x), x) for x in call.argument_examples[:2])
    return element_type(torch.result_type(x, y))


def _compare(holds: Binary, call: Call, x: Operand, y: Operand) -> Array:
    dtype = common_type(call)
    return holds(xp.asarray(x, dtype), xp.asarray(y, dtype))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _holds = getattr(Array, _name, None) or getattr(operator, _name)
    rule(_name, f"prims.{_name}")(partial(_compare, _holds))

rule("isnan")(xp.isnan)
rule("isinf")(xp.isinf)
rule("prims.isfinite")(lambda x: abs(x) < math.inf)
rule("signbit", "prims.signbit")(xp.signbit)


@rule("where.self", "prims.where")
def where(call: Call, condition: Array, x: Operand, y: Operand) -> Array:
    return xp.where(condition.to(BOOL), xp.asarray(x, call.dtype), xp.asarray(y, call.dtype))


@rule("masked_fill")
def masked_fill(x: Array, mask: Array, value: Operand) -> Array:
    return xp.where(mask, xp.asarray(value, x.dtype), x)


# Logic and bits

pointwise("bitwise_and", "logical_and", "prims.bitwise_and")(lambda x, y: x & y)
pointwise("bitwise_or", "logical_or", "prims.bitwise_or")(lambda x, y: x | y)
pointwise("bitwise_xor", "logical_xor", "prims.bitwise_xor")(lambda x, y: x ^ y)
pointwise("bitwise_not", "logical_not", "prims.bitwise_not")(lambda x: ~x)


@pointwise("bitwise_left_shift", "__lshift__", "prims.shift_left")
def left_shift(x: Array, count: Array) -> Array:
    return xp.elementwise("shift_left", x, count)


@pointwise("bitwise_right_shift", "__rshift__", "prims.shift_right_arithmetic")
def right_shift(x: Array, count: Array) -> Array:
    kind = "arithmetic" if x.dtype.kind == "i" else "logical"
    return xp.elementwise(f"shift_right_{kind}", x, count)


# Changes of type


@rule("_to_copy", "prims.convert_element_type", "prims.device_put")
def convert(call: Call, x: Array, *_: Any) -> Array:
    """A float that a narrow integer cannot hold wraps around, as on PyTorch's CPUs."""
    if x.dtype.kind in "fc" and call.dtype.is_integer and call.dtype.bits < 32:
        return x.to(I64 if call.dtype.kind == "u" else I32)
    return x


@rule("copy")
def copy(call: Call, x: Array, source: Operand, *_: Any) -> Array:
    source = source if isinstance(source, Array) else xp.asarray(source, x.dtype)
    trailing = source.shape[-x.rank :] if x.rank else ()
    return convert(call, source).reshape(trailing).broadcast(x.shape)


# Complex numbers

rule("_conj", "_conj_physical", "prims.conj", "prims.conj_physical")(xp.conj)
rule("prims.real")(lambda x: x.real)
rule("prims.imag")(lambda x: x.imag)
rule("complex", "prims.complex")(xp.complex_of)
rule("polar")(lambda size, angle: xp.complex_of(size * xp.cos(angle), size * xp.sin(angle)))
rule("view_as_real")(lambda x: xp.stack([x.real, x.imag], -1))
rule("view_as_complex")(lambda x: xp.complex_of(*xp.unstack(x, -1)))


@rule("angle")
def angle(call: Call, x: Array) -> Array:
    if x.dtype.is_complex:
        return xp.elementwise("atan2", x.imag, x.real)
    x = x.to(call.dtype)
    return xp.where(xp.isnan(x), x, (x < 0).to(x.dtype) * math.pi)
