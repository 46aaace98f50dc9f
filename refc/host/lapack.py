"""JAX's `lapack_*_ffi` targets, through SciPy.

Each function here handles one matrix, and returns the call's results in order. None stands for one
that was not asked for. JAX passes LAPACK's letters as their codes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from refc.elements import Array
from refc.errors import ExecutionError
from refc.host.calls import DestinationPassing

Results = Sequence[Any]

_BLOCK = 64  # With this much workspace for each row or column, LAPACK uses blocked algorithms.
_BAD_MATRIX = -4  # A matrix that is not finite gets this `info`, as iterating might never end.


def _routine(name: str, like: Array) -> Any:
    from scipy.linalg import blas, lapack

    precision = {"f": "s", "d": "d", "F": "c", "D": "z"}[like.dtype.char]
    if like.dtype.kind == "c":
        name = _COMPLEX_NAMES.get(name, name)
    return getattr(blas if name == "trsm" else lapack, precision + name)


def _workspace(*matrices: Array) -> int:
    return _BLOCK * (int(max(size for x in matrices for size in x.shape)) + _BLOCK + 2)


def _is_finite(a: Array) -> bool:
    return bool(np.isfinite(a).all())


def getrf(a: Array) -> Results:
    lu, pivots, info = _routine("getrf", a)(a)
    return lu, pivots + 1, info


def potrf(a: Array, uplo: int) -> Results:
    factor, info = _routine("potrf", a)(a, lower=chr(uplo) == "L", clean=False)
    return factor, info


def trsm(
    a: Array, b: Array, alpha: Any = 1, *, side: int, uplo: int, trans_x: int, diag: int
) -> Results:
    flags = {"side": chr(side) == "R", "lower": chr(uplo) == "L", "diag": chr(diag) == "U"}
    return [_routine("trsm", a)(alpha, a, b, trans_a="NTC".index(chr(trans_x)), **flags)]


def geqrf(a: Array) -> Results:
    packed, taus, _, _ = _routine("geqrf", a)(a, lwork=_workspace(a))
    return packed, taus


def geqp3(a: Array, fixed: Array) -> Results:
    if fixed.any():
        raise ValueError("columns that are fixed in front are not supported")
    packed, pivots, taus, _, _ = _routine("geqp3", a)(a, lwork=_workspace(a))
    return packed, pivots, taus


def orgqr(a: Array, taus: Array) -> Results:
    if not taus.size:
        return [np.eye(*a.shape)]
    return [_routine("orgqr", a)(a, taus, lwork=_workspace(a))[0]]


def ormqr(a: Array, taus: Array, c: Array, left: bool, transpose: bool) -> Results:
    if not taus.size:
        return [c]
    side, form = "L" if left else "R", ("C" if a.dtype.kind == "c" else "T") if transpose else "N"
    return [_routine("ormqr", a)(side, form, a[:, : len(taus)], taus, c, _workspace(a, c))[0]]


def _svd(name: str, a: Array, mode: int) -> Results:
    if not _is_finite(a):
        return a, None, None, None, _BAD_MATRIX
    has_vectors = chr(mode) != "N"
    flags = {"compute_uv": has_vectors, "full_matrices": chr(mode) == "A"}
    size, _ = _routine(f"{name}_lwork", a)(*a.shape, **flags)
    u, s, vt, info = _routine(name, a)(a, lwork=int(size.real * 1.001) + 1, **flags)
    return a, s, u if has_vectors else None, vt if has_vectors else None, info


def syevd(a: Array, mode: int, uplo: int) -> Results:
    has_vectors = chr(mode) == "V"
    w, v, info = _routine("syevd", a)(a, compute_v=has_vectors, lower=chr(uplo) == "L")
    return v if has_vectors else a, w, info


def geev(a: Array, compute_left: int, compute_right: int) -> Results:
    """A real matrix has its eigenvalues in two parts, but complex eigenvectors."""
    is_real = a.dtype.kind == "f"
    if not _is_finite(a):
        return [*[None] * (4 if is_real else 3), _BAD_MATRIX]
    wanted = chr(compute_left) == "V", chr(compute_right) == "V"
    *w, left, right, info = _routine("geev", a)(a, *wanted, lwork=_workspace(a))
    vectors = [
        (_unpacked(v, w[1]) if is_real else v) if is_wanted else None
        for v, is_wanted in zip((left, right), wanted, strict=True)
    ]
    return *w, *vectors, info


def _unpacked(vectors: Array, imaginary: Array) -> Array:
    """LAPACK holds a conjugate pair as its real and its imaginary part, side by side."""
    full, firsts = vectors + 0j, np.flatnonzero(imaginary[:-1] > 0)
    full[:, firsts] += 1j * vectors[:, firsts + 1]
    full[:, firsts + 1] = full[:, firsts].conj()
    return full


def gees(a: Array, mode: int, sort: int) -> Results:
    if chr(sort) != "N":
        raise ValueError("sorted eigenvalues are not supported")
    if not _is_finite(a):
        return [a, *[None] * (4 if a.dtype.kind == "f" else 3), _BAD_MATRIX]
    has_vectors = chr(mode) == "V"
    schur = partial(_routine("gees", a), lambda *eigenvalue: False, lwork=_workspace(a))
    t, selected, *w, vectors, _, info = schur(a, compute_v=has_vectors)
    return t, vectors if has_vectors else None, *w, selected, info


def gehrd(a: Array, low: int, high: int) -> Results:
    if not 1 <= low <= high <= len(a):
        raise ValueError(f"rows {low} to {high} are not in the matrix")
    if len(a) == 1:
        return a, None, 0
    packed, taus, info = _routine("gehrd", a)(a, low - 1, high - 1, lwork=_workspace(a))
    return packed, taus, info


def sytrd(a: Array, uplo: int) -> Results:
    if len(a) == 1:
        return a.real, a.real[0], None, None, 0
    return list(_routine("sytrd", a)(a, lower=chr(uplo) == "L", lwork=_workspace(a)))


def gtsv(lower: Array, diagonal: Array, upper: Array, b: Array) -> Results:
    """The first of `lower` and the last of `upper` are outside the matrix."""
    if len(diagonal) == 1:
        with np.errstate(all="ignore"):
            return lower, diagonal, upper, b / diagonal, diagonal[0] == 0
    solve = _routine("gtsv", b)
    lower[1:], diagonal, upper[:-1], x, info = solve(lower[1:], diagonal, upper[:-1], b)
    return lower, diagonal, upper, x, info


def _each_matrix(
    solve: Callable[..., Results], outs: Sequence[Array], *operands: Array, **config: Any
) -> None:
    """The dimensions before a matrix's two are a batch."""
    try:
        import scipy  # noqa: F401
    except ImportError:
        raise ExecutionError("calls of LAPACK need SciPy: pip install scipy") from None
    matrices = max(operands, key=np.ndim)
    if not any(out.size for out in outs) or not (matrices.size or solve is ormqr):
        return
    for index in np.ndindex(matrices.shape[:-2]):
        results = solve(*(x[index] if x.ndim else x for x in operands), **config)
        for out, result in zip(outs, results, strict=True):
            if result is not None:
                out[index] = np.reshape(result, out[index].shape)


_COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}
_SOLVERS: dict[str, Any] = {
    **{f.__name__: f for f in (getrf, potrf, trsm, geqrf, geqp3, orgqr, ormqr)},
    **{f.__name__: f for f in (syevd, geev, gees, gehrd, sytrd, gtsv)},
    **{name: partial(_svd, name) for name in ("gesdd", "gesvd")},
}
TARGETS = {
    f"lapack_{precision}{spelling}_ffi": DestinationPassing(partial(_each_matrix, solve))
    for name, solve in _SOLVERS.items()
    for precisions, spelling in (("sd", name), ("cz", _COMPLEX_NAMES.get(name, name)))
    for precision in precisions
}
