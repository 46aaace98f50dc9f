"""Lowers the reductions, and their cumulative forms."""

from collections.abc import Callable
from functools import partial

from refc.dialects.core.types import F64, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.folding import ints_of
from refc.frontends.onnx.operands import on_axis
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.rules.shapes import axes_in

Reduction = Callable[[Array, xp.Axes, bool], Array]


def _as_float(x: Array) -> Array:
    return x if x.dtype.is_float else x.to(F64)


def _log_sum_exp(x: Array, axes: xp.Axes, keep: bool) -> Array:
    peak = xp.amax(x := _as_float(x), axes, keep=True)
    shift = xp.where(xp.isinf(peak), 0, peak)
    total = xp.total(xp.exp(x - shift), axes, keep)
    return xp.log(total) + shift.reshape(total.shape)


def _reduce(
    how: Reduction, x: Array, axes: Array | None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Array:
    listed = [] if axes is None or axes.size == 0 else ints_of(axes, "axes")
    reduced = axes_in(listed, x.rank) if listed or noop_with_empty_axes else None
    return how(x.widened(), reduced, bool(keepdims)).to(x.dtype)


_REDUCTIONS: dict[str, Reduction] = {
    "Sum": xp.total,
    "Prod": xp.product,
    "Max": xp.amax,
    "Min": xp.amin,
    "Mean": lambda x, *how: xp.mean(x if x.dtype.is_float else x.to(I64), *how),
    "L1": lambda x, *how: xp.total(abs(x), *how),
    "L2": lambda x, *how: xp.sqrt(xp.total(_as_float(x) * _as_float(x), *how)),
    "SumSquare": lambda x, *how: xp.total(x * x, *how),
    "LogSum": lambda x, *how: xp.log(xp.total(_as_float(x), *how)),
    "LogSumExp": _log_sum_exp,
}
for _name, _how in _REDUCTIONS.items():
    rule(f"Reduce{_name}")(partial(_reduce, _how))


def _position(
    how: xp.Combiner, x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    if select_last_index:
        return x.shape[axis] - 1 - xp.arg_extreme(how, xp.flip(x, [axis]), axis, bool(keepdims))
    return xp.arg_extreme(how, x, axis, bool(keepdims))


rule("ArgMax")(partial(_position, xp.MAX))
rule("ArgMin")(partial(_position, xp.MIN))


def _accumulate(how: xp.Combiner, x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    def along(d: int) -> Array:
        y = xp.flip(x, [d]) if reverse else x
        if exclusive:
            low, high = (xp.replaced([0] * x.rank, d, n) for n in (1, -1))
            y = xp.pad(y, low, high, how.identity(x.dtype)).with_shape(x.shape)
        y = xp.accumulate(how, y.widened(), d).to(x.dtype)
        return xp.flip(y, [d]) if reverse else y

    return on_axis(axis, x.rank, along).with_shape(x.shape)


rule("CumSum")(partial(_accumulate, xp.SUM))
rule("CumProd")(partial(_accumulate, xp.PRODUCT))
