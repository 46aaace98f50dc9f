"""These mutants give an elementwise op the meaning of a like instruction or library function."""

from typing import Any

import numpy as np

from refc.conformance.mutants.mutant import Site, mutant
from refc.elements import Array


def _signed(x: Array) -> Array:
    return x.view(f"i{x.itemsize}")


@mutant("add", "i1")
def adds_booleans_as_bits(site: Site, x: Array, y: Array) -> Any:
    return x ^ y


@mutant("divide", "ui32")
def divides_as_signed(site: Site, x: Array, y: Array) -> Any:
    return np.trunc(_signed(x) / _signed(y)).astype(np.int64)


@mutant("divide", "i32")
def rounds_the_quotient_down(site: Site, x: Array, y: Array) -> Any:
    return x // y


@mutant("remainder", "i32 f32")
def takes_the_sign_of_the_divisor(site: Site, x: Array, y: Array) -> Any:
    return np.mod(x, y)


@mutant("compare", "ui8")
def compares_as_signed(site: Site, x: Array, y: Array) -> Any:
    return site.result(x ^ 0x80, y ^ 0x80)


@mutant("compare", "f32")
def takes_not_equal_as_ordered(site: Site, x: Array, y: Array) -> Any:
    return (x < y) | (x > y) if site.op.comparison_direction == "NE" else None


@mutant("compare", "f32")
def ignores_the_total_order(site: Site, *_: Array) -> Any:
    return site.result(compare_type="FLOAT")


@mutant("shift_right_logical", "i8")
def extends_the_sign_before_it_shifts(site: Site, x: Array, n: Array) -> Any:
    return x.astype(np.int32).view(np.uint32) >> n.astype(np.uint32)


@mutant("shift_left", "i64")
def masks_the_count_to_five_bits(site: Site, x: Array, n: Array) -> Any:
    return site.result(x, n & 31)


@mutant("count_leading_zeros", "i16")
def counts_in_32_bits(site: Site, x: Array) -> Any:
    return np.where(x < 0, 0, site.result() + 16)


@mutant("count_leading_zeros", "i32")
def leaves_zero_undefined(site: Site, x: Array) -> Any:
    return site.result(x | 1)


@mutant("maximum minimum", "f32")
def drops_nan(site: Site, x: Array, y: Array) -> Any:
    return site.result(np.where(x != x, y, x), np.where(y != y, x, y))


@mutant("minimum", "f32")
def takes_the_zeros_as_equal(site: Site, x: Array, y: Array) -> Any:
    return np.where(x == y, y, site.result())


@mutant("clamp", "i32")
def applies_the_upper_bound_first(site: Site, least: Array, x: Array, most: Array) -> Any:
    return np.maximum(np.minimum(x, most), least)


@mutant("select")
def blends_by_multiplying(site: Site, chosen: Array, x: Array, y: Array) -> Any:
    is_finite = np.isfinite(x) & np.isfinite(y) if x.dtype == np.float32 else None
    return (
        None if is_finite is None else np.where(is_finite, site.result(), chosen * x + ~chosen * y)
    )


@mutant("negate", "f32")
def subtracts_from_zero(site: Site, x: Array) -> Any:
    return np.float32(0) - x


@mutant("sign", "f32")
def subtracts_two_comparisons(site: Site, x: Array) -> Any:
    return (x > 0).astype(int) - (x < 0)


@mutant("round_nearest_afz", "f32")
def adds_a_half_and_truncates(site: Site, x: Array) -> Any:
    return np.trunc(x + np.copysign(np.float32(0.5), x))


@mutant("round_nearest_even", "f32")
def rounds_ties_away(site: Site, x: Array) -> Any:
    return np.where(abs(x) % 1 == 0.5, np.trunc(x) + np.sign(x), site.result())


@mutant("floor", "f32")
def saturates_like_an_i32(site: Site, x: Array) -> Any:
    return np.where(np.isfinite(x), site.result().clip(-(2.0**31), 2.0**31), x)


@mutant("convert", "f32")
def rounds_to_the_nearest_integer(site: Site, x: Array) -> Any:
    return site.result(np.rint(x)) if site.result().dtype.kind == "i" else None


@mutant("convert", "i32")
def keeps_the_low_bit_as_a_boolean(site: Site, x: Array) -> Any:
    return x & 1 if site.result().dtype == bool else None


@mutant("convert", "ui8")
def extends_the_sign(site: Site, x: Array) -> Any:
    return _signed(x) if site.result().dtype.kind == "i" else None


@mutant("convert", "ui32")
def converts_to_a_float_as_signed(site: Site, x: Array) -> Any:
    return _signed(x) if site.result().dtype.kind == "f" else None


@mutant("convert", "i1")
def takes_true_as_minus_one(site: Site, x: Array) -> Any:
    return -x.astype(int) if site.result().dtype.kind == "f" else None


@mutant("power", "f32")
def takes_the_logarithm_of_a_negative_base(site: Site, x: Array, y: Array) -> Any:
    return np.where(x < 0, np.nan, site.result())


@mutant("atan2", "f32")
def loses_the_quadrant(site: Site, y: Array, x: Array) -> Any:
    return np.arctan(y / x)


@mutant("tanh", "f32")
def overflows_in_its_exponentials(site: Site, x: Array) -> Any:
    return np.where(np.isinf(np.exp(2 * x)), np.nan, site.result())


@mutant("sqrt", "f32")
def multiplies_by_the_reciprocal_root(site: Site, x: Array) -> Any:
    return np.where((x == 0) | np.isinf(x), np.nan, site.result())


@mutant("multiply", "complex<f32>")
def conjugates_an_operand(site: Site, x: Array, y: Array) -> Any:
    return x * y.conj()


@mutant("reduce_precision", "f32")
def truncates_the_mantissa(site: Site, x: Array) -> Any:
    dropped = np.uint32(2 ** (23 - site.op.mantissa_bits) - 1)
    return site.result(np.where(x != x, x, (x.view(np.uint32) & ~dropped).view(np.float32)))
