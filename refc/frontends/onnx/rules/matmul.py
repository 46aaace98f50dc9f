"""Lowers matrix products and determinants."""

from refc.dialects.core.types import F64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.registry import rule

rule("MatMul")(lambda x, y: xp.matmul(x, y).to(x.dtype))


def scaled(x: Array, factor: float) -> Array:
    if factor == 1:
        return x
    return x * factor if x.dtype.is_float else (x.to(F64) * factor).to(x.dtype)


@rule("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    summed = -2 if transA and a.rank > 1 else -1
    product = scaled(xp.contract(a, b, [summed], [1 if transB else 0]), alpha)
    return (product if c is None or beta == 0 else product + scaled(c.widened(), beta)).to(a.dtype)


@rule("Det")
def det(x: Array) -> Array:
    """Multiplies the pivots of Gaussian elimination. Each swap of two rows changes the sign."""
    rows = xp.iota(x.shape[:-1])

    def eliminate(k: Array, matrix: Array, product: Array) -> list[Array]:
        sizes = xp.where(rows >= k, abs(xp.take(matrix, k, -1)), -1)
        best = xp.arg_extreme(xp.MAX, sizes, -1, keep=True)
        order = xp.where(rows.eq(k), best, xp.where(rows.eq(best), k, rows))
        matrix = xp.take_along(matrix, order.unsqueeze(-1).broadcast(x.shape), -2)
        row, column = xp.take(matrix, k, -2), xp.take(matrix, k, -1)
        pivot = xp.take(row, k, -1).unsqueeze(-1)
        factors = xp.where((rows > k) & pivot.ne(0), column / pivot, 0)
        signed = xp.where(best.eq(k), pivot, -pivot).squeeze(-1)
        return [matrix - factors.unsqueeze(-1) * row.unsqueeze(-2), product * signed]

    ones = xp.full(x.shape[:-2], 1, xp.working_type(x.dtype))
    return xp.repeat(x.shape[-1], eliminate, [x.widened(), ones])[1].to(x.dtype)
