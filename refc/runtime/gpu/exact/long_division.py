"""This module divides 64-bit integers without Vulkan's own instruction.

NVIDIA's driver 580 gives wrong results in a shader that has several of those, as the indices of a
dynamic shape do. No GPU has such a divider anyway, and most operands fit the quicker 32 bits.
"""

from refc.spirv.function import Value, select
from refc.spirv.module import U32, U64
from refc.spirv.primitives import highest_bit


def unsigned(x: Value, y: Value) -> Value:
    """Divides by a `y` that is not zero, as the other functions here do."""
    is_wide = ((x | y) >> 32).ne(0)
    narrow = (x.to(U32) / select(y.to(U32).eq(0), 1, y.to(U32))).to(U64)
    return x.f.only_if(is_wide, lambda: _bit_by_bit(x, y), narrow, is_rare=True)


def signed(x: Value, y: Value) -> Value:
    size = unsigned(abs(x.signed).bits, abs(y.signed).bits)
    return select((x ^ y).signed < 0, -size, size)


def _bit_by_bit(x: Value, y: Value) -> Value:
    f = x.f
    rest, quotient = f.variable(x), f.variable(x.like(0))
    place = f.variable(highest_bit(x) - highest_bit(y))
    with f.while_loop(lambda: place.get() >= 0):
        part = y << place.get()
        fits = part <= rest.get()
        rest.set(rest.get() - select(fits, part, 0))
        quotient.set(quotient.get() << 1 | fits.to(U64))
        place.set(place.get() - 1)
    return quotient.get()
