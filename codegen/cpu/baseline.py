"""This module emulates FMA and SSE4's rounding exactly, for x86-64 processors that lack them.

LLVM would call the C library for these, which a freestanding kernel cannot do.
"""

import math
from collections.abc import Sequence

from refc.codegen import math as library
from refc.codegen.builder import KernelBuilder
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32, F64, ElementType, lanes_of
from refc.dialects.scalar.expression import Scalar, clamp, select
from refc.dialects.scalar.formulas.floats import Format, Formula, power_of_two, with_sign_of
from refc.dialects.scalar.fused import dekker_product, exact_sum

_FAR = 200  # A term that is this many binary places smaller than another can only break a tie.


def expand(
    b: KernelBuilder, primitive: str, args: Sequence[Value], type: ElementType
) -> Scalar | None:
    """Expands those primitives, and leaves the rest to the math library's `expand`."""
    if primitive not in _FORMULAS or type not in (F32, F64):
        return library.expand(b, primitive, args, type)
    name, formula = f"{primitive}_{type}x{lanes_of(args[0])}", _FORMULAS[primitive]
    return b.call(name, args, lambda _, *xs: formula(*xs), inline=primitive != "fma")


def _round_even(x: Scalar) -> Scalar:
    large = float(1 << Format.of(x).mantissa)  # From here on, every float is whole.
    return select(abs(x) < large, with_sign_of(abs(x) + large - large, x), x)


def _floor(x: Scalar) -> Scalar:
    nearest = _round_even(x)
    return select(nearest > x, nearest - 1, nearest)


def _fused_multiply_add(x: Scalar, y: Scalar, z: Scalar) -> Scalar:
    if x.type is F32:  # The product is exact in f64.
        return _sum_rounded_to_odd(x.to(F64) * y.to(F64), z.to(F64)).to(F32)
    # The sum is taken at a scale where nothing overflows or underflows.
    (x_part, x_power), (y_part, y_power), (z_part, z_power) = map(_parts, (x, y, z))
    power = x_power + y_power
    addend = select(z.eq(0), z, z_part * power_of_two(clamp(z_power - power, -_FAR, _FAR), z))
    product, product_lost = dekker_product(x_part, y_part)
    total, total_lost = exact_sum(product, addend)
    fused = _scaled_once(*exact_sum(total, _sum_rounded_to_odd(product_lost, total_lost)), power)
    is_only_z = ~(abs(z) < math.inf) | (z.ne(0) & (z_power - power > _FAR))
    is_ordinary = (abs(x) < math.inf) & (abs(y) < math.inf) & x.ne(0) & y.ne(0)
    return select(is_ordinary, select(is_only_z, z, fused), x * y + z)


def _parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """Returns a float from 1 to 2 with the sign of `x`, and the exponent that scales it to `x`."""
    format, is_tiny = Format.of(x), abs(x) < 2.0**-1000
    bits = select(is_tiny, x * 2.0**100, x).bitcast(format.integer)
    power = ((bits >> format.mantissa) & 0x7FF) - format.bias
    return (bits - (power << format.mantissa)).bitcast(F64), select(is_tiny, power - 100, power)


def _sum_rounded_to_odd(x: Scalar, y: Scalar) -> Scalar:
    """Returns the sum with an odd last bit if it is inexact, which makes a second rounding safe."""
    total, lost = exact_sum(x, y)
    bits = total.bitcast(Format.of(total).integer)
    truncated = select((lost < 0) ^ (total < 0), bits - 1, bits)
    return select(abs(lost) > 0, (truncated | 1).bitcast(F64), total)


def _scaled_once(x: Scalar, lost: Scalar, power: Scalar) -> Scalar:
    """Returns `(x + lost) * 2**power`. A subnormal rounds again, and there `lost` breaks a tie."""
    power = clamp(power, -1400, 1400)

    def times(value: Scalar, exponent: Scalar) -> Scalar:
        half = exponent >> 1
        return value * power_of_two(half, x) * power_of_two(exponent - half, x)

    scaled = times(x, power)
    dropped = x - times(scaled, -power)
    is_tie = abs(times(dropped, clamp(power + 1075, -1400, 1400))).eq(1)
    return select(is_tie & (lost * dropped > 0), times(x + dropped, power), scaled)


_FORMULAS: dict[str, Formula] = {
    "fma": _fused_multiply_add,
    "round_even": _round_even,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
}
