"""Lowers `TopK` and `Unique`."""

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.folding import sizes_of
from refc.frontends.onnx.operands import scalar
from refc.frontends.onnx.registry import rule


@rule("TopK")
def top_k(x: Array, k: Array, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Array]:
    """The results are always sorted, which is a valid order either way."""
    [count], length = sizes_of(k), x.shape[axis]
    if not xp.is_static(count, length):
        fits = (scalar(k) >= 0) & (scalar(k) <= length)
        xp.check(fits, "TopK cannot take {0} of {1} elements", count, length, at_once=True)
    return xp.top_k(x, count, axis, bool(largest))


def _sorted_order(rows: Array) -> Array:
    """Sorts rows lexicographically, by a stable sort for each column from the last to the first."""
    count, width = rows.shape
    if width == 1:
        return xp.sort(rows.squeeze(1), 0)[1]

    def by_column(n: Array, order: Array) -> list[Array]:
        column = xp.take(rows, width - 1 - n, 1)
        return [xp.take(order, xp.sort(xp.take(column, order, 0), 0)[1], 0)]

    return xp.repeat(width, by_column, [xp.iota([count])])[0]


@rule("Unique")
def unique(x: Array, *, axis: int | None, sorted: int) -> list[Array]:
    """Returns the distinct slices, where each first is, which one each slice is, and the counts."""
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    count = x.shape[axis]
    rows = x.move(axis, 0).reshape([count, xp.count(xp.replaced(x.shape, axis))])
    order, ranks = _sorted_order(rows), xp.iota([count])
    here, before = (xp.take(rows, xp.take(order, ranks - n, 0), 0) for n in (0, 1))
    differs = here.ne(before) & ~(xp.isnan(here) & xp.isnan(before))
    is_new = ranks.eq(0) | xp.any_of(differs, 1)
    firsts = xp.take(order, xp.flatnonzero(is_new), 0)
    inverse = xp.put(ranks, order, 0, xp.accumulate(xp.SUM, is_new.to(I64), 0) - 1)
    if not sorted:
        firsts, former = xp.sort(firsts, 0)
        inverse = xp.take(xp.sort(former, 0)[1], inverse, 0)
    counts = xp.segment_sum(xp.asarray(1, I64), inverse, 0, firsts.shape)
    return [xp.take(x, firsts, axis), firsts, inverse, counts]
