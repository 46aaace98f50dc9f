"""This module gives `potrf` and `trsm` their meaning in NumPy, on whole batches.

StableHLO has ops for these two, so the interpreter must run them without SciPy.
"""

import numpy as np

from refc.elements import Array


def potrf(a: Array, *, uplo: str) -> list[Array]:
    """Returns the factor, within the given triangle of `a`, and the first row that fails."""
    a = a.mT if uplo == "L" else a  # The factor of the transpose is the transposed factor.
    upper, info = a.copy(), np.zeros(a.shape[:-2], np.int32)
    for j in range(a.shape[-1]):
        row = a[..., j : j + 1, j:] - upper[..., :j, j : j + 1].conj().mT @ upper[..., :j, j:]
        pivot = row[..., :1].real
        info[(info == 0) & ~(pivot[..., 0, 0] > 0)] = j + 1
        root = np.sqrt(np.where(pivot > 0, pivot, np.nan))
        upper[..., j : j + 1, j:] = row / root
        upper[..., j : j + 1, j : j + 1] = root
    return [upper.mT if uplo == "L" else upper, info]


def trsm(a: Array, b: Array, *, side: str, uplo: str, trans_x: str, diag: str) -> list[Array]:
    """Returns the x for which op(a) x = b, or x op(a) = b."""
    is_transposed = (trans_x == "N") != (side == "L")
    a = a.conj() if trans_x == "C" else a
    a, x = a.mT if is_transposed else a, (b if side == "L" else b.mT).copy()
    order = slice(None, None, 1 if (uplo == "L") != is_transposed else -1)
    a, rows = a[..., order, order], x[..., order, :]
    for j in range(a.shape[-1]):
        rows[..., j : j + 1, :] -= a[..., j : j + 1, :j] @ rows[..., :j, :]
        if diag == "N":
            rows[..., j, :] /= a[..., j, j : j + 1]
    return [x if side == "L" else x.mT]
