"""Lowers conversions between element types."""

from refc.dialects.core.types import BOOL, ELEMENTS, F32, F64, I32, ElementType, integer_type
from refc.elements import info_of
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.operands import chosen
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.tensors import element_type

_E8M0, _BYTE = ELEMENTS["f8E8M0FNU"], integer_type(8, signed=False)
_FRACTION_BITS = 23  # An f32 has this many bits below its exponent.


def _to_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    """Converts to E8M0, which is the exponent field of an f32, with 255 for NaN."""
    x, unit, least, greatest = abs(x.to(F32)), 2**_FRACTION_BITS, 2.0**-127, 2.0**127
    carry = chosen("round_mode", round_mode, {"up": unit - 1, "down": 0, "nearest": unit // 2})
    bits = xp.bitcast(xp.clip(x, least, greatest), I32)
    # The least power is subnormal in f32, where the fraction has no hidden bit.
    bits = xp.where(bits < unit, 2 * bits - unit, bits)
    is_nan = xp.isnan(x) if saturate else ~((x >= least) & (x <= greatest))
    return xp.bitcast(xp.where(is_nan, 255, (bits + carry) / unit).to(_BYTE), _E8M0)


def converted(x: Array, dtype: ElementType, saturate: int = 1, round_mode: str = "up") -> Array:
    if dtype is x.dtype:
        return x
    if dtype is _E8M0:
        return _to_power_of_two(x, saturate, round_mode)
    if dtype.is_float and dtype.bits <= 8 and saturate:
        greatest = float(info_of(dtype.dtype).max)
        x = xp.clip(x.to(F64 if x.dtype is F64 else F32), -greatest, greatest)
    if dtype.is_integer and dtype.bits < 32 and x.dtype.is_float:
        # ONNX leaves overflow open. Its reference evaluator wraps, but gives 0 below a byte.
        x, (least, most) = x.to(I32), dtype.limits
        x = xp.where((x >= least) & (x <= most), x, 0) if dtype.bits < 8 else x
    return x.to(dtype)


rule("Cast")(lambda x, *, to, **how: converted(x, element_type(to), **how))
rule("CastLike")(lambda x, like, **how: converted(x, like.dtype, **how))


@rule("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    """ONNX stores a boolean in a byte."""
    dtype = element_type(to)
    source, target = (_BYTE if type is BOOL else type for type in (x.dtype, dtype))
    if source.bits != target.bits:
        raise xp.Unsupported(f"needs types of one width, and has {x.dtype} and {dtype}")
    return xp.bitcast(x.to(source), target).to(dtype)
