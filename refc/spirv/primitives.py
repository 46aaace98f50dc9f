"""This module spells the scalar primitives in SPIR-V, with no operand left undefined."""

import operator
from collections.abc import Callable

from refc.spirv.enums import Op
from refc.spirv.function import Value, extended, fma, select
from refc.spirv.module import BOOL, I32, U32, Type

Primitive = Callable[..., Value]


def _quotient(x: Value, y: Value) -> Value:
    """Divides, but by 1 where SPIR-V leaves it undefined: by 0, and the least integer by -1."""
    is_avoided = y.eq(0)
    if x.type.kind == "i":
        is_avoided |= x.eq(x.sign_bit) & y.eq(-1)
    return x / select(is_avoided, 1, y)


def _divide(x: Value, y: Value) -> Value:
    return x / y if x.type.kind == "f" else select(y.eq(0), -1, _quotient(x, y))


def _remainder(x: Value, y: Value) -> Value:
    """Computes the remainder by hand, since Vulkan's is undefined for negative operands."""
    return x - _quotient(x, y) * y


def _extreme(beats: Primitive, merge_bits: Primitive) -> Primitive:
    """Makes a max or a min in which NaN wins and -0 is below +0. Ties merge their sign bits."""

    def write(x: Value, y: Value) -> Value:
        if x.type.kind != "f":
            return select(beats(x, y), x, y)
        winner = select(beats(x, y) | x.is_nan, x.bits, y.bits)
        return select(x.eq(y), merge_bits(x.bits, y.bits), winner).bitcast(x.type)

    return write


def _logical_shift(shift: Primitive) -> Primitive:
    def write(x: Value, count: Value) -> Value:
        last = x.type.bits - 1
        return select(count.bits <= last, shift(x.bits, count.bits & last), 0).bitcast(x.type)

    return write


def _arithmetic_shift(x: Value, count: Value) -> Value:
    last = x.type.bits - 1
    return (x.signed >> select(count.bits <= last, count, last)).bitcast(x.type)


def _comparison(compare: Primitive) -> Primitive:
    return lambda x, y: compare(x.to(U32), y.to(U32)) if x.type == BOOL else compare(x, y)


def _words(x: Value) -> list[Value]:
    """Splits into 32-bit words, the low one first. Vulkan counts the bits only of those."""
    return [x.bits.to(U32), (x.bits >> 32).to(U32)] if x.type.bits == 64 else [x.bits.to(U32)]


def _popcount(x: Value) -> Value:
    first, *rest = (x.f.value(Op.BitCount, U32, word.id) for word in _words(x))
    return sum(rest, first).to(x.type)


def highest_bit(x: Value) -> Value:
    """Returns the position of the highest bit that is set, or -1."""
    if not x.f.module.is_shader:
        return (x.type.bits - 1 - extended("clz", x.bits)).to(I32)
    low, *rest = (extended("find_u_msb", word).signed for word in _words(x))
    return select(rest[0] < 0, low, rest[0] + 32) if rest else low


def _glsl_rounding(instruction: str) -> Primitive:
    """Wraps one of GLSL's roundings, which need not keep NaN, infinities or the sign of zero."""

    def write(x: Value) -> Value:
        rounded = extended(instruction, x).with_sign_of(x)
        return select(abs(x) < 2.0**x.type.mantissa, rounded, x)

    return write


def convert(x: Value, type: Type) -> Value:
    if x.type.kind != "f" or type.kind not in "iu":
        return x.to(type)
    least = -(2 ** (type.bits - 1)) if type.kind == "i" else 0
    beyond = least + 2**type.bits  # Both bounds are exact as floats.
    is_low, is_high = x <= least, x >= beyond
    inside = select((x > least) & (x < beyond), x, 0).to(I32 if type.bits < 32 else type).to(type)
    return select(is_high, beyond - 1, select(is_low, least, inside))


_COMMON: dict[str, Primitive] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": _remainder,
    "max": _extreme(operator.gt, operator.and_),
    "min": _extreme(operator.lt, operator.or_),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": _logical_shift(operator.lshift),
    "shift_right_logical": _logical_shift(operator.rshift),
    "shift_right_arithmetic": _arithmetic_shift,
    "eq": Value.eq,
    "ne": Value.ne,
    "lt": _comparison(operator.lt),
    "le": _comparison(operator.le),
    "gt": _comparison(operator.gt),
    "ge": _comparison(operator.ge),
    "select": select,
    "neg": operator.neg,
    "abs": abs,
    "popcount": _popcount,
    "copysign": Value.with_sign_of,
    "fma": fma,
    "sqrt": lambda x: extended("sqrt", x),
}
FOR_VULKAN: dict[str, Primitive] = _COMMON | {
    "leading_zeros": lambda x: (x.type.bits - 1 - highest_bit(x)).to(x.type),
    "floor": _glsl_rounding("floor"),
    "ceil": _glsl_rounding("ceil"),
    "round_even": _glsl_rounding("rint"),
}
FOR_OPENCL: dict[str, Primitive] = _COMMON | {
    "leading_zeros": lambda x: extended("clz", x),
    "floor": lambda x: extended("floor", x),
    "ceil": lambda x: extended("ceil", x),
    "round_even": lambda x: extended("rint", x),
}
