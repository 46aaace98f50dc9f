"""Lowers sums, extremes and means, and their cumulative forms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from refc.dialects.core.types import BOOL, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.torch.aten.registry import Call, rule

Dims = Sequence[int] | int | None


def _axes(dims: Dims) -> xp.Axes:
    """An empty list of dimensions means all of them."""
    return dims if isinstance(dims, int) else dims or None


def _reduce(how: xp.Combiner, call: Call, x: Array, dims: Dims = None, keep: bool = False) -> Array:
    return xp.reduce(how, x.to(call.dtype).widened(), _axes(dims), keep)


rule("sum.default", "sum.dim_IntList")(partial(_reduce, xp.SUM))
rule("prod.default", "prod.dim_int")(partial(_reduce, xp.PRODUCT))
rule("amax", "max.default")(partial(_reduce, xp.MAX))
rule("amin", "min.default")(partial(_reduce, xp.MIN))


def _reduce_listed(how: xp.Combiner, x: Array, dims: Dims = None, keep: bool = False) -> Array:
    """For these ops, an empty list of dimensions means none."""
    return xp.reduce(how, x.to(BOOL) if how in (xp.ANY, xp.ALL) else x, dims, keep)


rule("any.default", "any.dim", "any.dims", "_is_any_true")(partial(_reduce_listed, xp.ANY))
rule("all.default", "all.dim", "all.dims", "_is_all_true")(partial(_reduce_listed, xp.ALL))
for _name, _how in {"sum": xp.SUM, "prod": xp.PRODUCT, "amax": xp.MAX, "amin": xp.MIN}.items():
    rule(f"prims.{_name}")(partial(_reduce_listed, _how))


@rule("mean.default", "mean.dim")
def mean(call: Call, x: Array, dims: Dims = None, keep: bool = False) -> Array:
    return xp.mean(x.to(call.working), _axes(dims), keep)


@rule("var_mean.correction")
def var_mean(
    x: Array, dims: Dims, correction: Any = None, keepdim: bool = False
) -> tuple[Array, Array]:
    axes = xp.axes_of(x, _axes(dims))
    centre = xp.mean(x.widened(), axes, keep=True)
    deviation = x.widened() - centre
    squares = xp.total((deviation * xp.conj(deviation)).real, axes, keepdim)
    count = xp.asarray(xp.count(x.shape[d] for d in axes), squares.dtype)
    lost = xp.asarray(1 if correction is None else correction, count.dtype)
    freedom = xp.maximum(count - lost, 0)
    return squares / freedom, centre.reshape(squares.shape)


@rule("var.correction", "prims.var")
def var(x: Array, dims: Dims, correction: Any = None, keepdim: bool = False) -> Array:
    return var_mean(x, dims, correction, keepdim)[0]


def _position(how: xp.Combiner, x: Array, dim: int | None, keep: bool) -> Array:
    if dim is None or not x.rank:
        return xp.arg_extreme(how, x.flatten(), 0).reshape([1] * x.rank if keep else [])
    return xp.arg_extreme(how, x, dim, keep)


def _extreme(how: xp.Combiner, x: Array, dim: int, keep: bool) -> tuple[Array, Array]:
    return xp.reduce(how, x, dim, keep), _position(how, x, dim, keep)


rule("argmax")(partial(_position, xp.MAX))
rule("argmin")(partial(_position, xp.MIN))
rule("max.dim")(partial(_extreme, xp.MAX))
rule("min.dim")(partial(_extreme, xp.MIN))


def _accumulate(how: xp.Combiner, call: Call, x: Array, dim: int) -> Array:
    return xp.accumulate(how, x.to(call.dtype).widened(), dim)


rule("cumsum.default")(partial(_accumulate, xp.SUM))
rule("cumprod.default")(partial(_accumulate, xp.PRODUCT))


@rule("logcumsumexp.default", "_logcumsumexp")
def logcumsumexp(x: Array, dim: int) -> Array:
    if x.dtype.is_complex:
        raise xp.Unsupported("is not supported for complex numbers")
    return xp.scan(lambda a, b: [xp.logaddexp(a[0], b[0])], [x.widened()], dim)[0]


def _running_extreme(how: xp.Combiner, x: Array, dim: int) -> tuple[Array, Array]:
    """Returns the running extreme, and the index of its last occurrence so far."""
    if not x.rank:
        return x, xp.asarray(0, I64)
    values = xp.accumulate(how, x, dim)
    indices = xp.where(x.eq(values) | xp.isnan(x), xp.iota(x.shape, dim), 0)
    return values, xp.accumulate(xp.MAX, indices, dim)


rule("cummax.default")(partial(_running_extreme, xp.MAX))
rule("cummin.default")(partial(_running_extreme, xp.MIN))
