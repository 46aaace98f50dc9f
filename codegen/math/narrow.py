"""This module converts floats narrower than f32, by integer arithmetic. Ties round to even."""

from typing import NamedTuple

import numpy as np

from refc.dialects.core.types import ELEMENTS, F32, F64, I32, ElementType, storage_type
from refc.dialects.scalar.expression import Scalar, constant, minimum, select
from refc.elements import info_of, raw, rounded

_BF16 = ELEMENTS["bf16"]  # This is the upper half of an f32.
_SCALE = ELEMENTS["f8E8M0FNU"]  # This is a bare exponent, with no sign and no zero.
_INFINITY, _NAN = 0x7F800000, 0x7FC00000
ON_THE_SIGN = ("neg", "abs", "copysign")


def is_narrow(type: ElementType) -> bool:
    return type.is_float and type.bits < 32


def widened(x: Scalar) -> Scalar:
    """Returns `x` in the type to compute in.

    That is f64 for a bare exponent, which has no 0 for an f32 to underflow to.
    """
    return x.to(F64 if x.type is _SCALE else F32)


def with_new_sign(primitive: str, *xs: Scalar) -> Scalar:
    """Returns neg, abs or copysign on the bits, since a conversion may lose the sign of a NaN."""
    bits = [x.bitcast(storage_type(x.type)) for x in xs]
    sign = 1 << (xs[0].type.bits - 1)
    size = bits[0] & (sign - 1)
    results = {"neg": bits[0] ^ sign, "abs": size, "copysign": size | (bits[-1] & sign)}
    return results[primitive].bitcast(xs[0].type)


class _Format(NamedTuple):
    """A narrow format. Its last four fields are bit patterns."""

    mantissa: int  # This many bits are stored.
    least_exponent: int  # The least normal number has this exponent.
    sign: int
    greatest: int
    overflow: int  # This is infinity, or else NaN, or else the greatest number.
    nan: int  # This is 0 if the format has no NaN.

    @staticmethod
    def of(type: ElementType) -> "_Format":
        info = info_of(type.dtype)
        codes = raw(rounded([float(info.max), np.inf, np.nan], type.dtype)).tolist()
        return _Format(info.nmant, info.minexp, 1 << (type.bits - 1), *codes)

    @property
    def dropped(self) -> int:
        """The number of bits of mantissa that f32 has beyond this format."""
        return 23 - self.mantissa

    @property
    def rebias(self) -> int:
        """The difference between f32's exponent field and this one's."""
        return (126 + self.least_exponent) << 23

    @property
    def step(self) -> float:
        """The least positive number."""
        return 2.0 ** (self.least_exponent - self.mantissa)


def to_f32(x: Scalar) -> Scalar:
    bits = x.bitcast(storage_type(x.type)).to(I32)
    if x.type is _BF16:
        return (bits << 16).bitcast(F32)
    if x.type is _SCALE:
        return select(bits.eq(0), 1 << 22, select(bits.eq(0xFF), _NAN, bits << 23)).bitcast(F32)
    format = _Format.of(x.type)
    size = bits & (format.sign - 1)
    moved = size << format.dropped
    normal = select(size > format.greatest, moved | _INFINITY, moved + format.rebias)
    subnormal = (size.to(F32) * format.step).bitcast(I32)
    wide = select(size < 1 << format.mantissa, subnormal, normal)
    if format.nan == format.sign:  # The NaN takes the place of -0.
        wide = select(bits.eq(format.nan), _NAN, wide)
    return (wide | ((bits & format.sign) << (32 - x.type.bits))).bitcast(F32)


def from_f32(x: Scalar, type: ElementType) -> Scalar:
    bits = x.bitcast(I32)
    if type is _BF16:
        code = select(x.ne(x), (bits >> 16) | 0x40, _rounded_shift(bits, 16))
    elif type is _SCALE:
        exponent = select(x < 1.5 * 2.0**-127, 0, minimum((bits + (1 << 22)) >> 23, 0xFF))
        code = select(x > 0, exponent, 0xFF)
    else:
        code = _encoded(x, _Format.of(type))
    return code.to(storage_type(type)).bitcast(type)


def _encoded(x: Scalar, format: _Format) -> Scalar:
    size = abs(x)
    normal = _rounded_shift(size.bitcast(I32) - format.rebias, format.dropped)
    # Adding a number whose last place is one step rounds to whole steps.
    subnormal = (size + format.step * 2**23).bitcast(I32) & 0xFFFF
    code = select(size < 2.0**format.least_exponent, subnormal, minimum(normal, format.overflow))
    sign = (x.bitcast(I32) >> 31) & format.sign
    if format.nan == format.sign:
        sign = select(code.eq(0), 0, sign)
    return select(x.ne(x), sign | format.nan if format.nan else 0, sign | code)


def _rounded_shift(bits: Scalar, count: int) -> Scalar:
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def to_odd_f32(x: Scalar) -> Scalar:
    """Rounds `x` to odd in f32, so that rounding that to a narrow float is as good as once."""
    if x.type is F64:
        nearest = x.to(F32)
        error = abs(nearest.to(F64)) - abs(x)
        truncated = nearest.bitcast(I32) - (error > 0).to(I32)
        return (truncated | (abs(error) > 0).to(I32)).bitcast(F32)
    if x.type.is_float or x.type.bits <= 24:
        return x.to(F32)
    lost = constant(0, x.type)  # This mask leaves from 17 to 24 significant bits.
    for length in range(24, x.type.bits, 8):
        is_long = (x >= 2**length) | (x < -(2**length)) if x.type.kind == "i" else x >= 2**length
        lost = select(is_long, 2 ** (length - 16) - 1, lost)
    return ((x | ((x & lost) + lost)) & ~lost).to(F32)
