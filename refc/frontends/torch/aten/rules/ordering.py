"""Lowers the ops that sort, select by rank, search and count."""

from functools import partial
from typing import Any

from refc.dialects.core.types import F32, F64, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Operand, Size
from refc.frontends.torch.aten.registry import Call, is_empty, rule
from refc.frontends.torch.aten.rules.arithmetic import common_type

rule("sort.default")(xp.sort)
rule("sort.stable")(lambda x, stable, dim=-1, descending=False: xp.sort(x, dim, descending))


def _prefer_eager_for_ties(call: Call, are_likely: bool) -> None:
    """Prefers eager mode if ties are likely, since PyTorch leaves open which index wins."""
    if call.is_used(1) and are_likely:
        dtype = call.examples[0].dtype
        call.prefer_eager(f"may choose other indices than PyTorch among equal {dtype} values")


@rule("topk")
def topk(call: Call, x: Array, k: Size, dim: int, largest: bool, _: bool) -> list[Array]:
    _prefer_eager_for_ties(call, x.dtype not in (F32, F64))
    return xp.top_k(x, k, dim, largest)


def _ranked(x: Array, dim: int, rank_in: Any) -> list[Array]:
    """Sorts each row, and returns the element at the rank `rank_in(row)`, with its index."""
    ordered, indices = xp.sort(x.move(dim, -1) if x.rank else x.flatten(), -1)
    ranks = xp.asarray(rank_in(ordered), I64).broadcast(xp.replaced(ordered.shape, -1, 1))
    return [xp.take_along(part, ranks, -1).squeeze(-1) for part in (ordered, indices)]


@rule("kthvalue.default")
def kthvalue(call: Call, x: Array, k: Size, dim: int, _: bool) -> list[Array]:
    _prefer_eager_for_ties(call, x.dtype not in (F32, F64))
    return _ranked(x, dim, lambda _: k - 1)


def _median(skips_nan: bool, x: Array, dim: int, _: bool = False) -> list[Array]:
    """Picks the lower of two middles. The first NaN is sorted right after the numbers."""

    def middle(row: Array) -> Array:
        numbers = xp.total((~xp.isnan(row)).to(I64), -1, keep=True)
        rank = xp.maximum(numbers - 1, 0) / 2
        if skips_nan:
            return xp.where(numbers.eq(0), (row.shape[-1] - 1) // 2, rank)
        return xp.where(numbers < row.shape[-1], numbers, rank)

    return _ranked(x, dim, middle)


def _median_of_all(skips_nan: bool, x: Array) -> Array:
    if 0 in x.shape:
        raise xp.Unsupported("is not supported for an empty tensor")
    return _median(skips_nan, x.flatten(), 0)[0]


rule("median.dim")(partial(_median, False))
rule("nanmedian.dim")(partial(_median, True))
rule("median.default")(partial(_median_of_all, False))
rule("nanmedian.default")(partial(_median_of_all, True))


def _starts_run(row: Array) -> Array:
    """Returns whether each element differs from the one before it."""
    before = xp.pad(row, [1], [-1])
    return xp.iota(row.shape).eq(0) | row.ne(before)


@rule("mode.default")
def mode(call: Call, x: Array, dim: int, _: bool) -> list[Array]:
    """Returns the least of the most frequent values, and its last index."""

    def end_of_longest_run(row: Array) -> Array:
        indices = xp.iota(row.shape)
        lengths = indices - xp.accumulate(xp.MAX, xp.where(_starts_run(row), indices, 0), -1)
        return xp.arg_extreme(xp.MAX, lengths, -1, keep=True)

    _prefer_eager_for_ties(call, True)
    return _ranked(x, dim, end_of_longest_run)


@rule("searchsorted")
def searchsorted(
    call: Call, rows: Array, values: Operand, right: bool, side: str | None, sorter: Array | None
) -> Array:
    rows = rows.to(dtype := common_type(call))
    rows = rows if sorter is None else xp.take_along(rows, sorter, -1)
    return xp.searchsorted(rows, xp.asarray(values, dtype), right or side == "right")


rule("bucketize")(lambda call, x, edges, right: searchsorted(call, edges, x, right, None, None))


@rule("histc")
def histc(x: Array, bins: int, least: Any, greatest: Any) -> Array:
    """If the limits are equal, the data's own minimum and maximum are used."""
    x = x.flatten() if x.dtype.is_float else x.flatten().to(F64)
    low, high = xp.asarray(least, x.dtype), xp.asarray(greatest, x.dtype)
    if least == greatest and x.size != 0:
        low, high = xp.amin(x), xp.amax(x)
        xp.check(abs(low) + abs(high) < xp.highest(x.dtype), "histc needs a finite range")
        low, high = xp.where(low.eq(high), low - 1, low), xp.where(low.eq(high), high + 1, high)
    indices = xp.minimum(((x - low) * bins / (high - low)).to(I64), bins - 1)
    is_inside = (x >= low) & (x <= high)
    return xp.segment_sum(xp.asarray(1, I64), xp.where(is_inside, indices, -1), 0, [bins])


@rule("bincount")
def bincount(call: Call, x: Array, weights: Array | None, least: Size) -> Array:
    xp.check(xp.all_of(x >= 0), "bincount needs numbers that are not negative")
    bins = xp.as_size(xp.maximum(xp.maximum(xp.amax(x.to(I64)), -1) + 1, least))
    return xp.segment_sum(xp.asarray(1 if weights is None else weights, call.dtype), x, 0, [bins])


def _runs(call: Call, row: Array, indices: Array) -> list[Array]:
    """Returns the value of each run of equal elements, each element's run, and the lengths."""
    is_first = _starts_run(row)
    values = xp.take(row, xp.flatnonzero(is_first), 0)
    runs = xp.accumulate(xp.SUM, is_first.to(I64), 0) - 1
    lengths = xp.segment_sum(xp.asarray(1, I64), runs, 0, values.shape)
    results = [values, xp.put(runs, indices, 0, runs), lengths]
    pairs = zip(results, call.examples, strict=False)
    return [xp.full([0], 0, x.dtype) if is_empty(example) else x for x, example in pairs]


rule("_unique", "_unique2")(lambda call, x, *_: _runs(call, *xp.sort(x.flatten(), 0)))


@rule("unique_consecutive")
def unique_consecutive(
    call: Call, x: Array, _inverse: bool, _counts: bool, dim: int | None
) -> list[Array]:
    if dim is not None and x.rank > 1:
        raise xp.Unsupported("is not supported along a dimension")
    return _runs(call, x.flatten(), xp.iota([x.size]))
