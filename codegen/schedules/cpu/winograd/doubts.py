"""This module emits the tests that send a tile of results back to the direct sum.

Winograd's transforms mix all the pixels of a patch, so each result takes on errors from pixels
that lie outside its window. On ordinary data those are as small as any rounding error. These tests
find the data on which a user would see them. They look at bits, since the bits of magnitudes are
ordered as integers are, with infinity and NaN on top.
"""

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.vectors import first_lanes
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32
from refc.dialects.scalar.expression import Index, Scalar, constant, maximum, minimum, select

_MANTISSA_BITS = 23
_MAGNITUDE = 0x7FFFFFFF
_INFINITY = 0x7F800000
# A result is dwarfed if another of its filter and its tile is 2 to this power times as large. That
# happens to one filter in 40 by chance, so it counts only if it happens to over a quarter of them.
_DWARFED_BITS = 10
_DWARFED_SHARE = 4
_DROWNED_BITS = 13  # One filter is enough if two of its results are smaller by this much.
_LOW_BITS = 0xFFF  # A number without these has at most 12 significant bits, so products are exact.


def are_doubtful(
    caller: KernelBuilder,
    lanes: int,
    results: Value,
    strides: tuple[int, int],
    counts: tuple[Index, Index, Index],
    is_exact: Scalar,
) -> Scalar:
    """Returns whether a tile's results must be summed directly.

    They must if one is not finite, or if some are tiny beside the others. That happens near a
    huge pixel or weight, and where a window holds only zeros. If the direct sum `is_exact`, they
    must unless all are zero. The `counts` are of rows, of pixels in a row, and of filters.
    """

    def define(
        b: KernelBuilder,
        results: Value,
        row_step: Index,
        pixel_step: Index,
        rows: Index,
        pixels: Index,
        filters: Index,
        is_exact: Scalar,
    ) -> Scalar:
        zero, allowed = constant(0, I32), maximum(filters // _DWARFED_SHARE, 1).to(I32)
        peak, dwarfed = b.variable(zero, "peak", lanes), b.variable(zero, "dwarfed", lanes)
        with b.loop("j", 0, filters, lanes) as j:
            least = b.variable(constant(_MAGNITUDE, I32), "least", lanes)
            second = b.variable(constant(_MAGNITUDE, I32), "second", lanes)
            most = b.variable(zero, "most", lanes)
            is_filter = first_lanes(lanes, filters - j)
            with b.loop("row", 0, rows) as row, b.loop("pixel", 0, pixels) as pixel:
                value = b.load(results, row * row_step + pixel * pixel_step + j, lanes, is_filter)
                magnitude = value.bitcast(I32) & _MAGNITUDE
                second.set(minimum(second.get(), maximum(least.get(), magnitude)))
                least.set(minimum(least.get(), magnitude))
                most.set(maximum(most.get(), magnitude))
            is_dwarfed = least.get() < most.get() - (_DWARFED_BITS << _MANTISSA_BITS)
            is_drowned = second.get() < most.get() - (_DROWNED_BITS << _MANTISSA_BITS)
            votes = select(is_drowned, allowed + 1, select(is_dwarfed, constant(1, I32), 0))
            dwarfed.set(dwarfed.get() + votes)
            peak.set(maximum(peak.get(), most.get()))
        largest, count = b.across_lanes("max", peak.get()), b.across_lanes("add", dwarfed.get())
        return (count > allowed) | (largest >= _INFINITY) | (is_exact & (largest > 0))

    names = "results", "row_step", "pixel_step", "rows", "pixels", "filters", "is_exact"
    arguments = results, *strides, *counts, is_exact
    answer = caller.call("are_doubtful", arguments, define, names, inline=False)
    assert answer is not None
    return answer


def are_short(
    caller: KernelBuilder, lanes: int, values: Value, stride: int, rows: Index, columns: Index
) -> Scalar:
    """Returns whether all the values have few significant bits, as small integers do."""

    def define(
        b: KernelBuilder, values: Value, stride: Index, rows: Index, columns: Index
    ) -> Scalar:
        bits = b.variable(constant(0, I32), "bits", lanes)
        with b.loop("j", 0, columns, lanes) as j, b.loop("row", 0, rows) as row:
            value = b.load(values, row * stride + j, lanes, first_lanes(lanes, columns - j))
            bits.set(bits.get() | value.bitcast(I32))
        return (b.across_lanes("or", bits.get()) & _LOW_BITS).eq(0)

    names = "values", "stride", "rows", "columns"
    answer = caller.call("are_short", (values, stride, rows, columns), define, names, inline=False)
    assert answer is not None
    return answer
