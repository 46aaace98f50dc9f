"""Lowers the distances between all pairs of rows, and their gradients."""

import math

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.torch.aten.registry import Call, rule


def norm(x: Array, p: float) -> Array:
    """Returns the p-norm along the last dimension."""
    if p == 0:
        return xp.total(x.ne(0).to(x.dtype), -1)
    if p == math.inf:
        return xp.maximum(xp.amax(abs(x), -1), 0)
    if p == 2:
        return xp.sqrt(xp.total(x * x, -1))
    return xp.total(abs(x), -1) if p == 1 else xp.total(abs(x) ** p, -1) ** (1 / p)


def _slopes(gradient: Array, differences: Array, p: float, distances: Array) -> Array:
    gradient, distances = gradient.unsqueeze(-1), distances.unsqueeze(-1)
    signed = xp.elementwise("sign", differences) * gradient
    if p == math.inf:
        return xp.where(abs(differences).eq(distances), signed, 0)
    slopes = signed * (abs(differences) / distances) ** (p - 1)
    return xp.where(differences.eq(0) | (distances.eq(0)), 0, slopes * (p != 0))


def _differences(x: Array, y: Array) -> Array:
    return x.unsqueeze(-2) - y.unsqueeze(-3)


rule("_cdist_forward")(lambda x, y, p, _: norm(_differences(x, y), p))


@rule("_cdist_backward")
def cdist_backward(gradient: Array, x: Array, y: Array, p: float, distances: Array) -> Array:
    return xp.total(_slopes(gradient, _differences(x, y), p, distances), -2)


def _pairs(rows: Size, count: Size) -> list[Array]:
    """Returns the indices of all pairs of a row and a later one."""
    is_later = xp.iota([rows, rows], 1) > xp.iota([rows, rows], 0)
    return xp.unravel(xp.flatnonzero(is_later, count), is_later.shape)


@rule("_pdist_forward")
def pdist(call: Call, x: Array, p: float) -> Array:
    first, second = _pairs(x.shape[0], call.shape[0])
    return norm(xp.take(x, first, 0) - xp.take(x, second, 0), p)


@rule("_pdist_backward")
def pdist_backward(gradient: Array, x: Array, p: float, distances: Array) -> Array:
    first, second = _pairs(x.shape[0], gradient.size)
    slopes = _slopes(gradient, xp.take(x, first, 0) - xp.take(x, second, 0), p, distances)
    total = xp.segment_sum(slopes, first, 0, x.shape)
    return xp.put(total, second, 0, -slopes, xp.SUM.combine)
