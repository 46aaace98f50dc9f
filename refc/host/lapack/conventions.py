"""The calling convention of each LAPACK routine that JAX uses.

Each function takes one matrix's operands and results, in the order of JAX's custom call, and the
call's settings. It checks their types, since LAPACK cannot, and lists the routine's arguments in
Fortran's order. JAX passes letters as their codes, which in memory are the letters again.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from refc.host.lapack.arguments import INT, Argument, Optimal, Tensor, Work

Arguments = tuple[Argument, ...]

_N, _T, _C, _L, _R, _U, _V, _A, _S = map(ord, "NTCLRUVAS")
_OPPOSITE = {_L: _U, _U: _L}
_NO_INFO = Work(INT, 1)  # JAX asks for no `info` from a routine that fails only if misused.


def _letter(name: str, code: int, letters: str) -> int:
    if code not in map(ord, letters):
        raise ValueError(f"its {name} must be the code of one of {', '.join(letters)}")
    return code


def _if_complex(a: Tensor, count: int) -> Arguments:
    """Returns the real workspace that only a routine on complex numbers takes."""
    return (Work(a.real, count),) if a.is_complex else ()


def getrf(a: Tensor, lu: Tensor, pivots: Tensor, info: Tensor) -> Arguments:
    return *a.shape, lu.copy_of(a), a.leading, pivots.of(INT, min(a.shape)), info.of(INT)


def potrf(a: Tensor, factor: Tensor, info: Tensor, *, uplo: int) -> Arguments:
    return _letter("uplo", uplo, "LU"), a.order, factor.copy_of(a), a.leading, info.of(INT)


def trsm(*tensors: Tensor, side: int, uplo: int, trans_x: int, diag: int) -> Arguments:
    """LAPACK sees the transposes of matrices that lie row by row, so sides and triangles swap."""
    a, b, *alpha, x = tensors
    is_left, (m, n) = _letter("side", side, "LR") == _L, b.shape
    a.of(b.dtype, *[n if is_left else m] * 2)
    triangle = _OPPOSITE[_letter("uplo", uplo, "LU")]
    form, diag = _letter("trans_x", trans_x, "NTC"), _letter("diag", diag, "NU")
    if (m if is_left else n) == 1 and not alpha and not (form == _C and a.is_complex):
        # A solve with one vector needs no packed copy of the matrix.
        form = _N if (form == _N) != is_left else _T
        return "trsv", triangle, form, diag, a.order, a, a.leading, x.copy_of(b), 1
    factor = alpha[0].of(a.dtype) if alpha else np.ones((), a.dtype)
    flags = _R if is_left else _L, triangle, form, diag
    return *flags, m, n, factor, a, a.leading, x.copy_of(b), b.leading


def geqrf(a: Tensor, packed: Tensor, taus: Tensor) -> Arguments:
    results = packed.copy_of(a), a.leading, taus.of(a.dtype, min(a.shape))
    return *a.shape, *results, Optimal(a.dtype), _NO_INFO


def geqp3(a: Tensor, fixed: Tensor, packed: Tensor, pivots: Tensor, taus: Tensor) -> Arguments:
    m, n = a.shape
    results = pivots.copy_of(fixed.of(INT, n)), taus.of(a.dtype, min(m, n))
    work = Optimal(a.dtype), *_if_complex(a, 2 * n)
    return m, n, packed.copy_of(a), a.leading, *results, *work, _NO_INFO


def orgqr(a: Tensor, taus: Tensor, q: Tensor) -> Arguments:
    (m, n), [k] = a.shape, taus.shape
    if not m >= n >= k:
        raise ValueError(f"{k} reflectors do not make a matrix of {m} by {n}")
    return m, n, k, q.copy_of(a), a.leading, taus.of(a.dtype, k), Optimal(a.dtype), _NO_INFO


def ormqr(
    a: Tensor, taus: Tensor, c: Tensor, x: Tensor, *, left: bool, transpose: bool
) -> Arguments:
    """LAPACK writes to the reflectors while it applies them, so it gets a copy."""
    [k] = taus.shape
    if a.shape[0] != c.shape[0 if left else 1] or k > min(a.shape):
        raise ValueError("the reflectors do not fit the matrix")
    flags = _L if left else _R, (_C if a.is_complex else _T) if transpose else _N
    reflectors = Work.copy_of(a), a.leading, taus.of(a.dtype, k)
    product = x.copy_of(c.of(a.dtype, *c.shape)), c.leading
    return *flags, *c.shape, k, *reflectors, *product, Optimal(a.dtype), _NO_INFO


def _svd(a: Tensor, spent: Tensor, s: Tensor, u: Tensor, vt: Tensor, mode: int) -> Arguments:
    (m, n), k = a.shape, min(a.shape)
    if _letter("mode", mode, "ASN") != _N:
        u, vt = u.of(a.dtype, m, m if mode == _A else k), vt.of(a.dtype, n if mode == _A else k, n)
    vectors = u, u.leading, vt, vt.leading
    return m, n, spent.copy_of(a), a.leading, s.of(a.real, k), *vectors, Optimal(a.dtype)


def gesdd(*tensors: Tensor, mode: int) -> Arguments:
    a, spent, s, u, vt, info = tensors
    k, longest = sorted(a.shape)
    reals = 7 * k if mode == _N else k * max(5 * k + 7, 2 * longest + 2 * k + 1)
    work = *_if_complex(a, reals), Work(INT, 8 * k)
    return mode, *_svd(a, spent, s, u, vt, mode), *work, info.of(INT)


def gesvd(*tensors: Tensor, mode: int) -> Arguments:
    a, spent, s, u, vt, info = tensors
    work = _if_complex(a, 5 * min(a.shape))
    return mode, mode, *_svd(a, spent, s, u, vt, mode), *work, info.of(INT)


def syevd(a: Tensor, v: Tensor, w: Tensor, info: Tensor, *, mode: int, uplo: int) -> Arguments:
    flags = _letter("mode", mode, "VN"), _letter("uplo", uplo, "LU")
    work = Optimal(a.dtype), *[Optimal(a.real)] * a.is_complex, Optimal(INT)
    return *flags, a.order, v.copy_of(a), a.leading, w.of(a.real, a.order), *work, info.of(INT)


def _eigenvalues(a: Tensor, parts: list[Tensor]) -> Arguments:
    """A real matrix has its eigenvalues in two parts."""
    if len(parts) != (1 if a.is_complex else 2):
        raise ValueError("it has the wrong number of results")
    return tuple(part.of(a.dtype, a.order) for part in parts)


def _vectors(a: Tensor, vectors: Tensor, mode: int) -> Arguments:
    is_wanted = _letter("mode", mode, "VN") == _V
    return vectors.of(a.dtype, *a.shape) if is_wanted else vectors, vectors.leading


def geev(a: Tensor, *results: Tensor, compute_left: int, compute_right: int) -> Arguments:
    """A real matrix has each conjugate pair of vectors as a real and an imaginary part."""
    *w, left, right, info = results
    vectors = *_vectors(a, left, compute_left), *_vectors(a, right, compute_right)
    matrix, work = (a.order, Work.copy_of(a), a.leading), _if_complex(a, 2 * a.order)
    found = *_eigenvalues(a, w), *vectors
    return compute_left, compute_right, *matrix, *found, Optimal(a.dtype), *work, info.of(INT)


def gees(a: Tensor, *results: Tensor, mode: int, sort: int) -> Arguments:
    if sort != _N:
        raise ValueError("sorted eigenvalues are not supported")
    t, vectors, *w, selected, info = results
    found = selected.of(INT), *_eigenvalues(a, w), *_vectors(a, vectors, mode)
    work = Optimal(a.dtype), *_if_complex(a, a.order), Work(INT, a.order)
    # Without sorting, the function that selects eigenvalues is never called.
    return mode, sort, 0, a.order, t.copy_of(a), a.leading, *found, *work, info.of(INT)


def gehrd(a: Tensor, h: Tensor, taus: Tensor, info: Tensor, *, low: int, high: int) -> Arguments:
    if a.order and not 1 <= low <= high <= a.order:
        raise ValueError(f"rows {low} to {high} are not in the matrix")
    results = h.copy_of(a), a.leading, taus.of(a.dtype, max(a.order - 1, 0))
    return a.order, low, high, *results, Optimal(a.dtype), info.of(INT)


def sytrd(a: Tensor, *results: Tensor, uplo: int) -> Arguments:
    (packed, diagonal, beside, taus, info), n, k = results, a.order, max(a.order - 1, 0)
    found = diagonal.of(a.real, n), beside.of(a.real, k), taus.of(a.dtype, k)
    matrix = n, packed.copy_of(a), a.leading
    return _letter("uplo", uplo, "LU"), *matrix, *found, Optimal(a.dtype), info.of(INT)


def gtsv(*tensors: Tensor) -> Arguments:
    """The first of the lower diagonal and the last of the upper one are outside the matrix."""
    diagonals, b, (*factors, x, info) = tensors[:3], tensors[3], tensors[4:]
    pairs = zip(factors, diagonals, strict=True)
    lower, *others = (new.copy_of(old.of(b.dtype, b.shape[0])) for new, old in pairs)
    return *b.shape, lower._replace(skipped=1), *others, x.copy_of(b), b.leading, info.of(INT)


class Routine(NamedTuple):
    convention: Callable[..., Arguments]
    cost: float  # On a matrix of order n, the routine takes about this many times n^3 cycles.
    complex_name: str | None = None
    is_guarded: bool = False  # It might iterate for ever on a matrix that is not finite.
    takes_rows: bool = False  # Its matrices lie row by row, and not column by column.


_ROUTINES = (
    Routine(getrf, 0.2),
    Routine(potrf, 0.1),
    Routine(trsm, 0.2, takes_rows=True),
    Routine(geqrf, 1),
    Routine(geqp3, 1),
    Routine(orgqr, 1, "ungqr"),
    Routine(ormqr, 1, "unmqr"),
    Routine(gesdd, 10, is_guarded=True),
    Routine(gesvd, 10, is_guarded=True),
    Routine(syevd, 5, "heevd"),
    Routine(geev, 20, is_guarded=True),
    Routine(gees, 20, is_guarded=True),
    Routine(gehrd, 1),
    Routine(sytrd, 1, "hetrd"),
    Routine(gtsv, 20),
)
PRECISIONS: dict[str, np.dtype[Any]] = dict(zip("sdcz", map(np.dtype, "fdFD"), strict=True))
# This maps a target such as `lapack_sgetrf`, whose matrices lie as LAPACK wants, to its routine.
ROUTINES = {
    f"lapack_{letter}{(dtype.kind == 'c' and x.complex_name) or x.convention.__name__}": x
    for x in _ROUTINES
    for letter, dtype in PRECISIONS.items()
}
