"""f16 and bf16 to and from f32, in integer arithmetic. Rounding is to nearest, ties to even."""

import math

from refc.dialects.core.types import ELEMENTS, F32, I32, ElementType
from refc.dialects.scalar.expression import Scalar, constant, select

_F16, _BF16, _U16 = ELEMENTS["f16"], ELEMENTS["bf16"], ELEMENTS["ui16"]
_REBIAS = (127 - 15) << 23  # between the exponents of f32 and f16


def is_narrow(type: ElementType) -> bool:
    return type.is_float and type.bits < 32


def _rounded_shift(bits: Scalar, count: int) -> Scalar:
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _from_bf16(x: Scalar) -> Scalar:
    return (x.bitcast(_U16).to(I32) << 16).bitcast(F32)


def _to_bf16(x: Scalar) -> Scalar:
    bits = x.bitcast(I32)
    return select(x.ne(x), (bits >> 16) | 0x40, _rounded_shift(bits, 16)).to(_U16).bitcast(_BF16)


def _from_f16(x: Scalar) -> Scalar:
    bits = x.bitcast(_U16).to(I32)
    size = bits & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, constant(2 * _REBIAS, I32), _REBIAS)
    subnormal = (size.to(F32) * 2.0**-24).bitcast(I32)
    return (select(size < 0x400, subnormal, normal) | ((bits & 0x8000) << 16)).bitcast(F32)


def _to_f16(x: Scalar) -> Scalar:
    size = abs(x)
    normal = _rounded_shift(size.bitcast(I32) - _REBIAS, 13)
    subnormal = (size + 0.5).bitcast(I32) & 0x7FF  # the last place of 0.5 is f16's smallest step
    finite = select(size < 2.0**-14, subnormal, normal)
    bits = select(size < 65520, finite, select(size <= math.inf, constant(0x7C00, I32), 0x7E00))
    return (bits | ((x.bitcast(I32) >> 16) & 0x8000)).to(_U16).bitcast(_F16)


CONVERSIONS = {
    ("bf16", "f32"): _from_bf16,
    ("f32", "bf16"): _to_bf16,
    ("f16", "f32"): _from_f16,
    ("f32", "f16"): _to_f16,
}
