"""This module scans, sorts and searches along an axis. NaN sorts after every number."""

import math
from collections.abc import Callable, Sequence

from refc.dialects.core.types import I32, I64
from refc.frontends.arrays.control import make_all, on_scalars, while_loop
from refc.frontends.arrays.core import Array, as_size, asarray, full, iota, where
from refc.frontends.arrays.functions import isnan, maximum
from refc.frontends.arrays.indexing import put, take, take_along
from refc.frontends.arrays.movement import narrow
from refc.frontends.arrays.reductions import SUM, Combiner, total
from refc.frontends.arrays.sizes import Size, Sizes, Symbolic, max_size, replaced
from refc.frontends.arrays.windows import Window, pool

Arrays = Sequence[Array]


def accumulate(how: Combiner, x: Array, axis: int) -> Array:
    """Returns running totals, written as a `reduce_window` that the compiler turns into a scan."""
    if not x.rank:
        return x
    size = max_size(x.shape[axis], 1)  # The axis may be empty, but a window may not.
    window = Window(size, low=size - 1)
    return pool(how, x, [window, *[Window()] * (x.rank - 1 - axis % x.rank)]).with_shape(x.shape)


def _doubling(length: Size, step: Callable[[Array, Arrays], Arrays], carried: Arrays) -> Arrays:
    """Runs `step` for each power of two below `length`, in increasing order."""
    if isinstance(length, Symbolic):
        return while_loop(
            lambda power, *_: power < length,
            lambda power, *rest: [power * 2, *step(power, rest)],
            [asarray(1, I64), *carried],
        )[1:]
    for exponent in range(max(length - 1, 0).bit_length()):
        carried = step(asarray(2**exponent, I64), carried)
    return carried


def scan(combine: Callable[[Arrays, Arrays], Arrays], xs: Arrays, axis: int) -> Arrays:
    """Scans with any associative `combine(earlier, later)`, by the Hillis-Steele algorithm."""
    shape = xs[0].shape

    def step(reach: Array, later: Arrays) -> Arrays:
        earlier = [take(x, maximum(iota([shape[axis]]) - reach, 0), axis) for x in later]
        pairs = zip(combine(earlier, later), later, strict=True)
        return [where(iota(shape, axis) >= reach, both, alone) for both, alone in pairs]

    return _doubling(shape[axis], step, xs) if shape else xs


def precedes(x: Array, y: Array) -> Array:
    return (x < y) | (isnan(y) & ~isnan(x)) if x.dtype.is_float else x < y


def sort(x: Array, axis: int, descending: bool = False) -> list[Array]:
    """Sorts stably, and returns the sorted elements and their former indices."""
    if not x.rank:
        return [x, asarray(0, I64)]
    indices = iota(x.shape, axis)
    comparator = on_scalars(
        lambda a, b, *_: precedes(b, a) if descending else precedes(a, b), [x, x, indices, indices]
    )
    types, inputs = [(x.shape, x.dtype), (x.shape, I64)], [x.value, indices.value]
    return make_all(
        "sort", types, inputs=inputs, dimension=axis % x.rank, is_stable=True, comparator=comparator
    )


def top_k(x: Array, k: Size, axis: int, largest: bool = True) -> list[Array]:
    """Returns the first `k` elements that `sort` would give, and their indices."""
    if not x.rank:
        return sort(x, axis)
    if isinstance(k, Symbolic):
        return [narrow(part, axis, 0, k) for part in sort(x, axis, largest)]
    rows = x.move(axis, -1)
    if x.dtype.is_float:  # A NaN whose sign bit is set would count as the least element.
        rows = where(isnan(rows), math.nan, rows)
    shape = replaced(rows.shape, -1, k)
    types = [(shape, x.dtype), (shape, I32)]
    values, indices = make_all("chlo.top_k", types, operand=rows.value, k=k, largest=largest)
    return [values.move(-1, axis), indices.to(I64).move(-1, axis)]


def searchsorted(rows: Array, values: Array, after_equals: bool) -> Array:
    """Returns the index at which each value would be inserted into its sorted row.

    If there is only one row, the values may have any shape.
    """
    length = rows.shape[-1]

    def halve(_: Array, bounds: Arrays) -> Arrays:
        low, high = bounds
        middle = (low + high) / 2
        probe = take(rows, middle, 0) if rows.rank == 1 else take_along(rows, middle, -1)
        is_later = (low < high) & ~(probe > values if after_equals else probe >= values)
        return where(is_later, middle + 1, low), where(is_later, high, middle)

    return _doubling(length + 1, halve, [full(values.shape, n, I64) for n in (0, length)])[0]


def flatnonzero(mask: Array, count: Size | None = None, fill: int = 0) -> Array:
    """Returns the row-major indices of the true elements.

    With `count`, it returns exactly that many, and pads them with `fill`.
    """
    ones = mask.flatten().to(I64)
    count = as_size(total(ones)) if count is None else count
    if ones.size == 0:
        return full([count], fill, I64)
    targets = where(mask.flatten(), accumulate(SUM, ones, 0) - 1, -1)
    return put(full([count], fill, I64), targets, 0, iota(ones.shape))


def unravel(indices: Array, shape: Sizes) -> list[Array]:
    """Turns row-major indices into one array of coordinates for each axis."""
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(indices % size)
        indices = indices / size
    return [indices, *reversed(coordinates)][: len(shape)]
