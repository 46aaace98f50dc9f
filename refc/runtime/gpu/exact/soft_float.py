"""This module computes division, square root and fma, correctly rounded on any device.

Vulkan allows the first two an error of several ULP, and need not fuse the third. These work on
integer significands, so they also keep subnormals where float instructions flush them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from refc.spirv.enums import Op
from refc.spirv.function import Operand, Value, extended, select
from refc.spirv.module import I32, Type
from refc.spirv.primitives import highest_bit

_NO_EXPONENT = -10_000  # It stands for the exponent of zero.


def _infinity(type: Type) -> int:
    return (2 * type.bias + 1) << type.mantissa


def _is_zero(x: Value) -> Value:
    """Tests for zero. LLVM would turn a test of the bits into `x == 0`, which may flush."""
    return lifted(x).eq(0)


def is_finite(x: Value) -> Value:
    return x.magnitude < _infinity(x.type)


def lifted(x: Value) -> Value:
    """Turns a subnormal into the least normal number of its sign, which nothing flushes."""
    least = 1 << x.type.mantissa
    return select(x.magnitude - 1 < least, x.sign | least, x.bits).bitcast(x.type)


def _greater(x: Value, y: Operand) -> Value:
    return select(x > y, x, y)


def _lesser(x: Value, y: Operand) -> Value:
    return select(x < y, x, y)


def _unpacked(x: Value) -> tuple[Value, Value]:
    """Returns the significand, with its leading 1 even if subnormal, and the biased exponent."""
    size, mantissa = x.magnitude, x.type.mantissa
    shift = _greater(mantissa - highest_bit(size), 0)
    significand = (size << shift) & (2**mantissa - 1) | 2**mantissa
    return significand.signed, _greater((size >> mantissa).to(I32), 1) - shift


def _packed(type: Type, significand: Value, is_inexact: Value, exponent: Value) -> Value:
    """Returns the bits of the nearest magnitude. `significand` has one bit to spare."""
    longer = significand.bits << 1 | is_inexact.to(type.unsigned)
    field = _greater(exponent, 1)
    dropped = _lesser(field - exponent, type.mantissa + 4) + 2
    below_half = (longer.like(1) << (dropped - 1)) - 1
    kept = (longer + below_half + (longer >> dropped & 1)) >> dropped
    bits = kept + ((field - 1).to(type.unsigned) << type.mantissa)
    return select(exponent > 2 * type.bias, _infinity(type), bits)


def _floor_of(
    estimate: Value, remainder: Callable[[Value], Value], slope: Value
) -> tuple[Value, Value]:
    """Corrects an estimate that is a few units off, and says whether anything remains.

    The terms of `remainder` wrap, but it is small enough to be exact. Times `slope`, it is the
    distance to go.
    """
    whole = estimate.to(estimate.type.signed)
    whole += extended("rint", remainder(whole).to(estimate.type) * slope).to(whole.type)
    left = remainder(whole)
    return whole - (left < 0).to(whole.type), left.ne(0)


def newton_steps(type: Type) -> range:
    """Returns Newton's steps for a type. An f64 instruction may be only as precise as f32."""
    return range(type.bits // 32)


def divide(x: Value, y: Value) -> Value:
    type = x.type
    (top, top_exponent), (bottom, bottom_exponent) = _unpacked(x), _unpacked(y)
    doubling = (top < bottom).to(I32)
    shift = doubling + (type.mantissa + 1)
    dividend, divisor = (top << doubling).to(type) * 2.0 ** (type.mantissa + 1), bottom.to(type)
    slope = divisor.like(1) / divisor
    estimate = dividend * slope
    for _ in newton_steps(type):
        estimate += (dividend - estimate * divisor) * slope
    quotient, is_inexact = _floor_of(estimate, lambda q: (top << shift) - q * bottom, slope)
    exponent = top_exponent - bottom_exponent - doubling + type.bias
    size = _packed(type, quotient, is_inexact, exponent)

    is_infinite, is_zero = ~is_finite(x) | _is_zero(y), _is_zero(x) | ~is_finite(y)
    size = select(is_zero, 0, select(is_infinite, _infinity(type), size))
    is_nan = (is_infinite & is_zero) | x.is_nan | y.is_nan
    return select(is_nan, math.nan, (size | (x.sign ^ y.sign)).bitcast(type))


def square_root(x: Value) -> Value:
    type = x.type
    significand, exponent = _unpacked(x)
    exponent -= type.bias
    significand <<= exponent & 1
    square = significand.to(type) * 2.0 ** (type.mantissa + 2)
    estimate = extended("sqrt", square)
    slope = estimate.like(0.5) / estimate
    for _ in newton_steps(type):
        estimate += (square - estimate * estimate) * slope
    wrapped = significand << (type.mantissa + 2)
    root, is_inexact = _floor_of(estimate, lambda root: wrapped - root * root, slope)
    size = _packed(type, root, is_inexact, (exponent >> 1) + type.bias)
    unusual = select(x.bits > x.sign_bit, math.nan, x)
    return select(x.bits - 1 < _infinity(type) - 1, size.bitcast(type), unusual)


class _Wide(NamedTuple):
    """An unsigned integer of two words."""

    high: Value
    low: Value

    @staticmethod
    def product(x: Value, y: Value) -> "_Wide":
        f, word = x.f, x.f.module.scalar(x.type)
        both = f.result(Op.UMulExtended, f.module.type(Op.TypeStruct, word, word), x.id, y.id)
        return _Wide(*reversed(f.lanes(both, x.type, 2)))

    def chosen(self, condition: Value, otherwise: "_Wide") -> "_Wide":
        return _Wide(*(select(condition, x, y) for x, y in zip(self, otherwise, strict=True)))

    def plus(self, other: "_Wide") -> "_Wide":
        low = self.low + other.low
        return _Wide(self.high + other.high + (low < self.low).to(low.type), low)

    def negated(self, condition: Value) -> "_Wide":
        carry = self.low.eq(0).to(self.low.type)
        return _Wide(~self.high + carry, -self.low).chosen(condition, self)

    def left(self, count: Value) -> "_Wide":
        last = self.low.type.bits - 1
        by = count & last
        high, low = self.high << by | self.low >> 1 >> (last - by), self.low << by
        return _Wide(high, low).chosen(count <= last, _Wide(low, low.like(0)))

    def right(self, count: Value) -> "_Wide":
        """Shifts right, and sets the last bit (the sticky bit) if any were lost."""
        last = self.low.type.bits - 1
        count = _lesser(count, 2 * last + 1)
        by = count & last
        high, low = self.high >> by, self.low >> by | self.high << 1 << (last - by)
        moved = _Wide(high, low).chosen(count <= last, _Wide(high.like(0), high))
        back = moved.left(count)
        is_lossy = back.high.ne(self.high) | back.low.ne(self.low)
        return _Wide(moved.high, moved.low | is_lossy.to(low.type))


def fused_multiply_add(x: Value, y: Value, z: Value) -> Value:
    type, width = x.type, x.type.bits
    spare = width - 1 - type.mantissa  # A word has so many bits above the significand.
    (a, a_exponent), (b, b_exponent), (c, c_exponent) = map(_unpacked, (x, y, z))
    # In both terms, the exponent is that of the fourth bit from the top.
    product = _Wide.product(a.bits << spare, b.bits << (spare - 2))
    addend = _Wide(select(_is_zero(z), 0, c.bits << (spare - 3)), c.bits.like(0))
    product_exponent = a_exponent + b_exponent - type.bias
    lead = product_exponent - select(_is_zero(z), _NO_EXPONENT, c_exponent)
    leads, product_sign = lead >= 0, x.sign ^ y.sign
    trailing = addend.chosen(leads, product).right(abs(lead)).negated(product_sign.ne(z.sign))
    total = product.chosen(leads, addend).plus(trailing)
    sign = select(leads, product_sign, z.sign) ^ total.high.sign
    total = total.negated(total.high.signed < 0)

    top = select(total.high.eq(0), highest_bit(total.low), highest_bit(total.high) + width)
    high, low = total.left(2 * width - 1 - top)
    exponent = select(leads, product_exponent, c_exponent) + top - (2 * width - 4)
    is_inexact = (high & (2 ** (spare - 1) - 1) | low).ne(0)
    size = _packed(type, high >> (spare - 1), is_inexact, exponent)
    ordinary = select(top < 0, 0, size | sign).bitcast(type)

    has_finite_factors, has_zero_factor = is_finite(x) & is_finite(y), _is_zero(x) | _is_zero(y)
    unusual = select(has_finite_factors & ~_is_zero(z), z, lifted(x) * lifted(y) + z)
    return select(has_finite_factors & ~has_zero_factor & is_finite(z), ordinary, unusual)
