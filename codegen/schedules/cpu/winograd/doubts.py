"""This module emits the tests that send a tile of results back to the direct sum.

Winograd's transforms mix all the pixels of a patch, so each result takes on errors from pixels
that lie outside its window. On ordinary data those are as small as any rounding error. These tests
find the data on which a user would see them. They look at bits, since the bits of magnitudes are
ordered as integers are, with infinity and NaN on top.
"""

from collections.abc import Iterator, Sequence

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.vectors import first_lanes
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32, I32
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
# Results are rounded only if they are below this limit, and then by at most 2 to the minus so many
# bits of the largest. Together these keep the change far below one half.
_LARGEST_ROUNDED, _ERROR_BITS = 2**16, 19
_ROUNDER = 1.5 * 2**_MANTISSA_BITS  # Adding this to a smaller number leaves no fraction.
_NAMES = "results", "row_step", "pixel_step", "rows", "pixels", "filters"


def are_doubtful(
    caller: KernelBuilder,
    lanes: int,
    results: Value,
    strides: tuple[int, int],
    counts: tuple[Index, Index, Index],
) -> Scalar:
    """Returns whether one of a tile's results is not finite, or some are tiny beside the others.

    The latter happens near a huge pixel or weight, and where a window holds only zeros. The
    `counts` are of rows, of pixels in a row, and of filters.
    """

    def define(b: KernelBuilder, results: Value, *shape: Index) -> Scalar:
        zero, top, filters = constant(0, I32), constant(_MAGNITUDE, I32), shape[-1]
        allowed = maximum(filters // _DWARFED_SHARE, 1).to(I32)
        votes = b.variable(zero, "votes", lanes)
        with b.loop("j", 0, filters, lanes) as j:
            least, second = b.variable(top, "least", lanes), b.variable(top, "second", lanes)
            most = b.variable(zero, "most", lanes)
            for _, value in _vectors(b, lanes, results, shape, j):
                second.set(minimum(second.get(), maximum(least.get(), _magnitude(value))))
                least.set(minimum(least.get(), _magnitude(value)))
                most.set(maximum(most.get(), _magnitude(value)))
            is_dwarfed = least.get() < most.get() - (_DWARFED_BITS << _MANTISSA_BITS)
            is_drowned = second.get() < most.get() - (_DROWNED_BITS << _MANTISSA_BITS)
            decides = is_drowned | (most.get() >= _INFINITY)
            votes.set(votes.get() + select(decides, allowed + 1, is_dwarfed.to(I32)))
        return b.across_lanes("add", votes.get()) > allowed

    arguments = results, *strides, *counts
    answer = caller.call("are_doubtful", arguments, define, _NAMES, inline=False, shared=True)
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
    answer = caller.call(
        "are_short", (values, stride, rows, columns), define, names, inline=False, shared=True
    )
    assert answer is not None
    return answer


def round_to_integers(
    caller: KernelBuilder,
    lanes: int,
    results: Value,
    strides: tuple[int, int],
    counts: tuple[Index, Index, Index],
) -> Scalar:
    """Rounds a tile's results, and returns whether that changed none by more than its error.

    If so, and the pixels and weights are integers, the results are exact without the direct sum.
    """

    def define(b: KernelBuilder, results: Value, *shape: Index) -> Scalar:
        zero = constant(0, I32)
        peak, change = b.variable(zero, "peak", lanes), b.variable(zero, "change", lanes)
        with b.loop("j", 0, shape[-1], lanes) as j:
            for at, value in _vectors(b, lanes, results, shape, j):
                whole = value + _ROUNDER - _ROUNDER
                b.store(results, at, whole, lanes)
                peak.set(maximum(peak.get(), _magnitude(value)))
                change.set(maximum(change.get(), _magnitude(value - whole)))
        largest, changed = (b.across_lanes("max", x.get()) for x in (peak, change))
        is_small = largest < constant(_LARGEST_ROUNDED, F32).bitcast(I32)
        return is_small & (changed <= maximum(largest - (_ERROR_BITS << _MANTISSA_BITS), 0))

    arguments = results, *strides, *counts
    answer = caller.call("round_to_integers", arguments, define, _NAMES, inline=False, shared=True)
    assert answer is not None
    return answer


def _vectors(
    b: KernelBuilder, lanes: int, results: Value, shape: Sequence[Index], first: Index
) -> Iterator[tuple[Index, Scalar]]:
    """Opens loops over a tile, and yields each pixel's vector of filters, with its offset."""
    row_step, pixel_step, rows, pixels, filters = shape
    is_filter = first_lanes(lanes, filters - first)
    with b.loop("row", 0, rows) as row, b.loop("pixel", 0, pixels) as pixel:
        at = row * row_step + pixel * pixel_step + first
        yield at, b.load(results, at, lanes, is_filter)


def _magnitude(value: Scalar) -> Scalar:
    return value.bitcast(I32) & _MAGNITUDE
