"""Lowers matrix multiplications."""

from typing import Any

from refc.dialects.core.types import I32
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.torch.aten.registry import Call, rule

rule("mm", "mv", "dot")(lambda x, y, *_: xp.matmul(x, y))
rule("vdot")(lambda x, y: xp.matmul(xp.conj(x), y))
rule("_int_mm")(lambda x, y: xp.matmul(x, y, I32))


@rule("bmm")
def bmm(call: Call, x: Array, y: Array, *_: Any) -> Array:
    """Undoes the merging of batch dimensions by `matmul`, so that a transpose needs no copy."""
    a, b = x.reshaped_from, y.reshaped_from
    if a is not None and b is not None:
        has_same_batch = a.shape[:-2] == b.shape[:-2]
        if has_same_batch and (a.shape[-2:], b.shape[-2:]) == (x.shape[1:], y.shape[1:]):
            return xp.matmul(a, b).to(call.dtype).reshape(call.shape)
    return xp.matmul(x, y)


def _times(x: Array, factor: Any) -> Array:
    is_one = isinstance(factor, int | float) and factor == 1
    return x if is_one else x * xp.asarray(factor, x.dtype)


def _plus(product: Array, x: Array, beta: Any, alpha: Any) -> Array:
    """Returns beta * x + alpha * product. If beta is 0, not even a NaN in `x` counts."""
    if isinstance(beta, int | float | complex) and beta == 0:
        return _times(product, alpha)
    return _times(product, alpha) + _times(x.to(product.dtype), beta)


@rule("addmm", "addmv", "baddbmm")
def addmm(x: Array, a: Array, b: Array, *_: Any, beta: Any = 1, alpha: Any = 1) -> Array:
    return _plus(xp.matmul(a, b), x, beta, alpha)


@rule("addbmm")
def addbmm(x: Array, a: Array, b: Array, beta: Any = 1, alpha: Any = 1) -> Array:
    return _plus(xp.contract(a, b, [0, 2], [0, 1]), x, beta, alpha)


@rule("_weight_int8pack_mm")
def weight_int8pack_mm(call: Call, x: Array, weight: Array, scales: Array) -> Array:
    return xp.contract(x, weight.to(x.dtype), [1], [1]) * scales.to(call.working)


@rule("_grouped_mm")
def grouped_mm(x: Array, y: Array, ends: Array | None, bias: Array | None, _: Any) -> Array:
    """`ends` split one dimension of each operand that is a single matrix."""
    if bias is not None:
        raise xp.Unsupported("is not supported with a bias")
    if ends is None:
        return xp.matmul(x, y)
    sizes = ends - xp.pad(ends, [1], [-1])
    if x.rank == 3:
        return xp.grouped_matmul(y.swap(), x.swap(), sizes).swap()
    return xp.grouped_matmul(x, y, sizes)


@rule("transformers::grouped_mm_fallback")
def experts(x: Array, weights: Array, ends: Array) -> Array:
    """Transformers uses this grouped matmul for dtypes for which PyTorch's cannot be traced."""
    return grouped_mm(x, weights, ends, None, None)


@rule("transformers::grouped_mm_fallback_backward")
def experts_backward(x: Array, weights: Array, ends: Array, gradient: Array) -> list[Array]:
    return [experts(gradient, weights.swap(), ends), experts(x.swap(), gradient, ends)]


@rule("_trilinear")
def trilinear(a: Array, b: Array, c: Array, *dims: Any) -> Array:
    """Multiplies three tensors, each with new dimensions of its own, and sums over some."""
    *added, summed, _ = dims
    product = xp.asarray(1, xp.working_type(a.dtype))
    for x, new in zip((a, b, c), added, strict=True):
        for d in sorted(d % (x.rank + len(new)) for d in new):
            x = x.unsqueeze(d)
        product = product * x.widened()
    return xp.total(product, summed)
