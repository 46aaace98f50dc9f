"""This module converts quantised weights to f32 without the slow conversion instruction.

Between 2^23 and 2^24, the mantissa of an f32 counts whole numbers. So a mask and an `or` turn a bit
field of a word into the float 2^23 + field * 2^shift, and one multiply-add leaves the field,
exactly. The same multiply-add subtracts a constant zero point:

    f32(word >> 4 & 15) - 8     ->     fma(bitcast(word & 0xf0 | 0x4b000000), 2^-4, -(2^19 + 8))
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from refc.dialects.core.types import ELEMENTS, F32
from refc.dialects.scalar.expression import Apply, Constant, Scalar, fma, rewrite

_U32 = ELEMENTS["ui32"]
_MANTISSA_BITS = 23
_TWO_TO_THE_23 = 0x4B000000  # These are its bits as an f32.
_WIDEST_FIELD = (
    8  # It counts bits. The rule stays exact up to here, and narrow weights need no more.
)


class _BitField(NamedTuple):
    """An integer's value, as some bits of a word."""

    word: Scalar
    shift: int
    bits: int
    is_signed: bool = False


def with_fast_conversions(roots: Sequence[Scalar], opaque_zero: Scalar) -> list[Scalar]:
    """Rewrites the conversions in `roots`. The C compiler must not know that `opaque_zero` is 0.

    An instruction takes one immediate, so it can both mask and set bits only from a register.
    """
    zero = opaque_zero.to(_U32)
    return rewrite(rewrite(roots, partial(_with_zero_point, zero)), partial(_converted, zero))


def _with_zero_point(zero: Scalar, node: Scalar) -> Scalar:
    match node:
        case Apply(primitive="sub", args=(Apply(primitive="convert", args=(x,)), Constant() as y)):
            is_whole = node.type is F32 and float(y.value).is_integer()
            if is_whole and abs(y.value) <= 2**_WIDEST_FIELD and (field := _small_field(x)):
                return _as_f32(field, zero, int(y.value))
    return node


def _converted(zero: Scalar, node: Scalar) -> Scalar:
    is_to_float = node.type.is_float and node.type.bits in (16, 32)
    if isinstance(node, Apply) and node.primitive == "convert" and is_to_float:
        field = _small_field(node.args[0])
        return _as_f32(field, zero, 0).to(node.type) if field else node
    return node


def _small_field(x: Scalar) -> _BitField | None:
    field = _field_of(x) if _fits_a_word(x) else None
    return field if field and field.bits <= _WIDEST_FIELD else None


def _fits_a_word(x: Scalar) -> bool:
    return x.type.is_integer and x.type.bits <= 32


def _field_of(x: Scalar) -> _BitField:
    """Looks through the casts, masks and shifts that extract an integer from a word."""
    is_signed = x.type.kind == "i"
    whole = _BitField(x.to(_U32), 0, x.type.bits, is_signed)
    if not (isinstance(x, Apply) and _fits_a_word(x.args[0])):
        return whole
    known = x.args[-1].known or 0
    if x.primitive in ("convert", "bitcast"):
        inner = _field_of(x.args[0])
        if inner.bits >= x.type.bits:
            return inner._replace(bits=x.type.bits, is_signed=is_signed)
        return inner if is_signed or not inner.is_signed else whole
    if x.primitive == "and" and known > 0 and known & (known + 1) == 0:
        inner = _field_of(x.args[0])
        if known.bit_length() <= inner.bits:
            return inner._replace(bits=known.bit_length(), is_signed=False)
    if x.primitive == ("shift_right_arithmetic" if is_signed else "shift_right_logical"):
        inner = _field_of(x.args[0])
        if x.args[1].known is not None and 0 <= known < inner.bits:
            return inner._replace(shift=inner.shift + known, bits=inner.bits - known)
    return whole


def _as_f32(field: _BitField, zero: Scalar, zero_point: int) -> Scalar:
    word, shift, bits, is_signed = field
    if shift + bits > _MANTISSA_BITS:
        word, shift = word >> 16, shift - 16
    # Flipping the sign bit adds its weight, and so leaves no negative number.
    sign = 1 << bits - 1 if is_signed else 0
    raw = ((word & (2**bits - 1) << shift) ^ (zero + (_TWO_TO_THE_23 | sign << shift))).bitcast(F32)
    return fma(raw, 2.0**-shift, -float((1 << _MANTISSA_BITS - shift) + sign + zero_point))
