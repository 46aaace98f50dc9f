"""Lowers `torch.linalg`. Factorizations become calls of LAPACK, and small ones then kernels."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch

from refc.dialects.core.types import I32, I64
from refc.dialects.linalg.routines import target_of
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.torch.aten.registry import Call, is_empty, rule
from refc.lowering.linalg.builder.routines import small_problem


def _lapack(name: str, operands: Sequence[Array], *gives: Any, **options: Any) -> list[Array]:
    """Calls a LAPACK routine. Each of `gives` holds a result's last sizes and its element type.

    An option that is a letter is passed as its character code.
    """
    a = operands[0]
    if (target := target_of(name, a.dtype)) is None:
        raise xp.Unsupported(f"is not supported for {a.dtype}")
    types = [((*a.shape[:-2], *sizes), dtype) for sizes, dtype in gives]
    if 0 in a.shape and name != "ormqr":
        return [xp.full(shape, 0, dtype) for shape, dtype in types]
    codes = {key: ord(x) if isinstance(x, str) else x for key, x in options.items()}
    if not (find_spec("scipy") or small_problem(target, codes, [x.value for x in operands])):
        raise xp.Unsupported("calls LAPACK, which `pip install scipy` installs")
    return xp.call_host(target, operands, types, **codes)


_INFO = (), I32  # This describes LAPACK's `info` result, a status for each matrix.


def _like(a: Array) -> Any:
    return a.shape[-2:], a.dtype


def _least_side(a: Array) -> Size:
    return xp.min_size(*a.shape[-2:])


def _adjoint(a: Array) -> Array:
    return xp.conj(a).swap()


def _identity(a: Array) -> Array:
    return xp.diagonal_offsets(a.shape).eq(0).to(a.dtype)


def _require_success(info: Array, name: str) -> None:
    message = f"{name} failed with LAPACK's code {{0}}: its matrix is singular or otherwise unfit"
    xp.check(xp.all_of(info.eq(0)), message, xp.amax(info))


@rule("_linalg_check_errors.default")
def check_errors(info: Array, name: str, is_matrix: bool) -> None:
    _require_success(info, name)


# Triangular systems and Cholesky's factors


@rule("linalg_solve_triangular")
def solve_triangular(a: Array, b: Array, upper: bool, left: bool, unitriangular: bool) -> Array:
    return xp.solve_triangular(a, b, not upper, left, unitriangular)


@rule("triangular_solve")
def triangular_solve(
    call: Call, b: Array, a: Array, upper: bool, transpose: bool, unit: bool
) -> list[Array]:
    x = xp.solve_triangular(a.swap() if transpose else a, b, upper == transpose, unit=unit)
    return [x, a.broadcast(call.shapes[1])]


@rule("linalg_cholesky_ex")
def cholesky_ex(a: Array, upper: bool = False, check_errors: bool = False) -> list[Array]:
    factor, info = _lapack("potrf", [a], _like(a), _INFO, uplo="U" if upper else "L")
    if check_errors:
        _require_success(info, "cholesky")
    above = xp.diagonal_offsets(a.shape)
    return [xp.where(above >= 0 if upper else above <= 0, factor, 0), info]


rule("cholesky")(lambda a, upper: cholesky_ex(a, upper, check_errors=True)[0])


@rule("cholesky_solve")
def cholesky_solve(b: Array, factor: Array, upper: bool) -> Array:
    lower = _adjoint(factor) if upper else factor
    return xp.solve_triangular(_adjoint(lower), xp.solve_triangular(lower, b, True), False)


@rule("cholesky_inverse")
def cholesky_inverse(factor: Array, upper: bool) -> Array:
    xp.check(xp.all_of(_diagonal(factor).ne(0)), "cholesky_inverse has a singular factor")
    return cholesky_solve(_identity(factor), factor, upper)


# LU


def _diagonal(a: Array) -> Array:
    steps = xp.iota([_least_side(a)])
    return xp.gather(a, {a.rank - 2: steps, a.rank - 1: steps}, first=a.rank - 2)


@rule("linalg_lu_factor_ex")
def lu_factor(a: Array, pivot: bool = True, check_errors: bool = False) -> list[Array]:
    if not pivot:
        raise xp.Unsupported("is not supported without pivoting")
    results = _lapack("getrf", [a], _like(a), ([_least_side(a)], I32), _INFO)
    if check_errors:
        _require_success(results[2], "the LU factorization")
    return results


def _row_order(pivots: Array, rows: Size) -> Array:
    """Turns pivots into a permutation. Step n swaps row n with row pivots[n], counted from 1."""
    indices = xp.iota(xp.replaced(pivots.shape, -1, rows))

    def swap(n: Array, order: Array) -> list[Array]:
        other = xp.take(pivots, n, -1).to(I64).unsqueeze(-1) - 1
        sources = xp.where(indices.eq(n), other, xp.where(indices.eq(other), n, indices))
        return [xp.take_along(order, sources, -1)]

    return xp.repeat(pivots.shape[-1], swap, [indices])[0]


def _permutation(pivots: Array, like: Array) -> Array:
    rows = like.shape[-2]
    return _row_order(pivots, rows).unsqueeze(-2).eq(xp.iota([rows, 1], 0)).to(like.dtype)


@rule("lu_unpack")
def lu_unpack(lu: Array, pivots: Array, data: bool = True, order: bool = True) -> list[Array]:
    above, nothing = xp.diagonal_offsets(lu.shape), xp.full([0], 0, lu.dtype)
    lower = xp.narrow(xp.where(above < 0, lu, _identity(lu)), -1, 0, _least_side(lu))
    upper = xp.narrow(xp.where(above >= 0, lu, 0), -2, 0, _least_side(lu))
    permutation = _permutation(pivots, lu) if order else nothing
    return [permutation, lower, upper] if data else [permutation, nothing, nothing]


@rule("linalg_lu")
def lu_unpacked(a: Array, pivot: bool = True) -> list[Array]:
    packed, pivots, _ = lu_factor(a, pivot)
    return lu_unpack(packed, pivots)


@rule("linalg_lu_solve")
def lu_solve(lu: Array, pivots: Array, b: Array, left: bool = True, adjoint: bool = False) -> Array:
    if not left:
        return _adjoint(lu_solve(lu, pivots, _adjoint(b), True, not adjoint))
    shape = (*xp.broadcast_shapes(lu.shape[:-2], b.shape[:-2]), *b.shape[-2:])
    order, b = _row_order(pivots, lu.shape[-1]).unsqueeze(-1).broadcast(shape), b.broadcast(shape)
    if adjoint:
        y = xp.solve_triangular(_adjoint(lu), b, True)
        x = xp.solve_triangular(_adjoint(lu), y, False, unit=True)
        return xp.put_along(x, order, -2, x)
    y = xp.solve_triangular(lu, xp.take_along(b, order, -2), True, unit=True)
    return xp.solve_triangular(lu, y, False)


def _without_factors(call: Call, *factors: int) -> None:
    """Refuses to give the factors, since PyTorch's gradients may take them as transposed."""
    if any(map(call.is_used, factors)):
        raise xp.Unsupported("is not supported with gradients")


@rule("_linalg_solve_ex")
def solve(call: Call, a: Array, b: Array, left: bool, check_errors: bool) -> list[Array]:
    _without_factors(call, 1, 2)
    lu, pivots, info = lu_factor(a, check_errors=check_errors)
    are_vectors = b.rank == 1 or b.shape == a.shape[:-1]
    if not are_vectors and b.rank == a.rank - 1 and not xp.is_static(*a.shape, *b.shape):
        raise xp.Unsupported("cannot tell vectors from matrices by sizes that change")
    return [lu_solve(lu, pivots, b.unsqueeze(-1) if are_vectors else b, left), lu, pivots, info]


@rule("linalg_inv_ex")
def inverse(a: Array, check_errors: bool = False) -> list[Array]:
    lu, pivots, info = lu_factor(a, check_errors=check_errors)
    return [lu_solve(lu, pivots, _identity(a)), info]


def _factors_of_determinant(a: Array) -> tuple[Array, Array, Array]:
    """Returns the diagonal of U, negated for each swap of rows, and then the factorization."""
    lu, pivots, _ = lu_factor(a)
    is_swapped = pivots.to(I64).ne(xp.iota(pivots.shape) + 1)
    return xp.where(is_swapped, -_diagonal(lu), _diagonal(lu)), lu, pivots


@rule("_linalg_det")
def det(call: Call, a: Array) -> list[Array]:
    _without_factors(call, 1, 2)
    factors, lu, pivots = _factors_of_determinant(a)
    return [xp.product(factors, -1), lu, pivots]


@rule("_linalg_slogdet")
def slogdet(call: Call, a: Array) -> list[Array]:
    _without_factors(call, 2, 3)
    factors, lu, pivots = _factors_of_determinant(a)
    sign = xp.product(xp.elementwise("sign", factors), -1)
    return [sign, xp.total(xp.log(abs(factors)), -1), lu, pivots]


# Orthogonal factors and spectra


@rule("geqrf.default")
def geqrf(a: Array) -> list[Array]:
    return _lapack("geqrf", [a], _like(a), ([_least_side(a)], a.dtype))


@rule("linalg_householder_product")
def householder_product(a: Array, taus: Array) -> Array:
    return _lapack("orgqr", [a, taus], _like(a))[0]


@rule("ormqr")
def ormqr(a: Array, taus: Array, x: Array, left: bool, transpose: bool) -> Array:
    return _lapack("ormqr", [a, taus, x], _like(x), left=left, transpose=transpose)[0]


@rule("linalg_qr")
def qr(call: Call, a: Array, mode: str) -> list[Array]:
    (packed, taus), (q_shape, r_shape) = geqrf(a), call.shapes
    nothing = xp.full([0], 0, a.dtype)
    q = nothing if mode == "r" else householder_product(xp.resize(packed, q_shape), taus)
    return [q, xp.resize(xp.where(xp.diagonal_offsets(a.shape) >= 0, packed, 0), r_shape)]


def _svd(a: Array, full: bool, with_vectors: bool) -> list[Array]:
    (rows, columns), k = a.shape[-2:], _least_side(a)
    vectors = ([rows, rows if full else k], a.dtype), ([columns if full else k, columns], a.dtype)
    mode = ("A" if full else "S") if with_vectors else "N"
    gives = _like(a), ([k], a.dtype.part), *vectors, _INFO
    _, values, u, vh, info = _lapack("gesdd", [a], *gives, mode=mode)
    _require_success(info, "linalg.svd")
    return [_identity(u), values, _identity(vh)] if k == 0 else [u, values, vh]


def _eigh(a: Array, triangle: str, with_vectors: bool) -> list[Array]:
    options = {"mode": "V" if with_vectors else "N", "uplo": triangle.upper()}
    gives = _like(a), (a.shape[-1:], a.dtype.part), _INFO
    vectors, values, info = _lapack("syevd", [a], *gives, **options)
    _require_success(info, "linalg.eigh")
    return [values, vectors]


def _uses_vectors(call: Call, *results: int) -> bool:
    if is_used := any(call.is_used(n) and not is_empty(call.examples[n]) for n in results):
        call.prefer_eager("may give vectors of other signs than PyTorch's LAPACK does")
    return is_used


@rule("_linalg_svd")
def svd(call: Call, a: Array, full: bool, _: bool, driver: str | None = None) -> list[Array]:
    return list(map(_fitted, _svd(a, full, _uses_vectors(call, 0, 2)), call.shapes))


@rule("_linalg_eigh")
def eigh(call: Call, a: Array, triangle: str, _: bool) -> list[Array]:
    return list(map(_fitted, _eigh(a, triangle, _uses_vectors(call, 1)), call.shapes))


def _fitted(x: Array, shape: xp.Shape) -> Array:
    """Gives a result its shape, which is empty if it was not asked for."""
    return xp.full(shape, 0, x.dtype) if 0 in shape else x.broadcast(shape)


@rule("linalg_pinv.atol_rtol_tensor")
def pinv(call: Call, a: Array, atol: Array | None, rtol: Array | None, hermitian: bool) -> Array:
    """Singular values that are within the tolerance of zero count as zero."""
    if hermitian:
        values, u = _eigh(a, "L", True)
        vh = _adjoint(u)
    else:
        u, values, vh = _svd(a, False, True)
    absolute = xp.asarray(0 if atol is None else atol, values.dtype)
    eps = torch.finfo(call.examples[0].dtype).eps
    by_default = xp.asarray(xp.max_size(*a.shape[-2:]), values.dtype) * eps
    relative = xp.where(absolute > 0, 0, by_default) if rtol is None else rtol.to(values.dtype)
    tolerance = xp.maximum(absolute, relative * xp.amax(abs(values), -1)).unsqueeze(-1)
    inverses = xp.where(abs(values) > tolerance, 1 / values, 0).to(a.dtype)
    return xp.matmul(_adjoint(vh) * inverses.unsqueeze(-2), _adjoint(u))


@rule("linalg_matrix_exp")
def matrix_exp(a: Array) -> Array:
    """Halves the matrix until it is small, sums its Taylor series, and squares as often."""
    if a.dtype.bits < 32:
        raise xp.Unsupported(f"is not supported for {a.dtype}")
    size = xp.amax(xp.total(abs(a), -2, keep=True), -1, keep=True)
    halvings = xp.where(size < math.inf, xp.maximum(xp.ceil(xp.log(size) / math.log(2)), 0), 0)
    small = a * (xp.asarray(0.5, size.dtype) ** halvings).to(a.dtype)
    result = _identity(a).broadcast(a.shape)
    for n in range(18 if size.dtype.bits == 64 else 10, 0, -1):
        result = _identity(a) + xp.matmul(small, result) / n

    def square(n: Array, x: Array) -> list[Array]:
        return [xp.where(n.to(size.dtype) < halvings, xp.matmul(x, x), x)]

    return xp.repeat(xp.as_size(xp.amax(halvings)), square, [result])[0]
