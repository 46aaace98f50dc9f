"""This module computes on integers of 2 and 4 bits, by widening their bytes to i32."""

from collections.abc import Sequence

from refc.dialects.core.types import ELEMENTS, I32, ElementType
from refc.dialects.scalar.expression import Scalar, apply, clamp

_BYTE = ELEMENTS["ui8"]
_ON_BITS = ("shift_right_logical", "popcount", "leading_zeros")


def is_sub_byte(type: ElementType) -> bool:
    return type.is_integer and type.bits < 8


def compute(primitive: str, xs: Sequence[Scalar], type: ElementType) -> Scalar:
    """Returns a primitive whose operands or result are such integers."""
    source = xs[0].type
    if primitive == "convert" and source.is_float:
        return _wrapped(clamp(xs[0].to(I32), *type.limits), type)
    if primitive == "convert":
        return _wrapped(_widened(xs[0], source.kind == "i") if is_sub_byte(source) else xs[0], type)
    is_signed = source.kind == "i" and primitive not in _ON_BITS
    is_signed |= primitive == "shift_right_arithmetic"
    value = apply(primitive, *(_widened(x, is_signed) for x in xs))
    return _wrapped(value - (32 - source.bits) if primitive == "leading_zeros" else value, type)


def _widened(x: Scalar, is_signed: bool) -> Scalar:
    byte, spare = x.bitcast(_BYTE).to(I32), 32 - x.type.bits
    return (byte << spare) >> spare if is_signed else byte & (2**x.type.bits - 1)


def _wrapped(x: Scalar, type: ElementType) -> Scalar:
    return (x.to(_BYTE) & (2**type.bits - 1)).bitcast(type) if is_sub_byte(type) else x.to(type)
