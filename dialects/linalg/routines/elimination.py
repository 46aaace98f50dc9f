"""This module has the routines of Gaussian elimination: LU, Cholesky and triangular solves."""

import math

from refc.dialects.core.types import I32
from refc.dialects.linalg.routines.basics import bring_largest_to, multiply_add, quotient, sqrt
from refc.dialects.linalg.routines.tracer import Tracer, View
from refc.dialects.scalar.expression import Index, Scalar, constant, select
from refc.dialects.scalar.formulas.complex_arithmetic import conj


def getrf(t: Tracer, a: View) -> list[View]:
    """Factors P A = L U with partial pivoting. `info` is the first pivot that is 0, from 1."""
    rows, columns = a.shape
    pivots, info = t.array("pivots", I32, min(a.shape)), t.variable("info", constant(0, I32))
    for k in t.range(0, len(pivots)):
        pivots[k] = _pivot(t, a, k) + 1
        pivot = a[k, k]
        _note_first(info, pivot.eq(0), k)
        divisor = select(pivot.eq(0), 1, pivot)  # The column under a pivot of 0 is all zeros.
        for i in t.range(k + 1, rows):
            a[i, k] = factor = quotient(a[i, k], divisor)
            for j in t.range(k + 1, columns):
                a[i, j] = multiply_add(-factor, a[k, j], a[i, j])
    return [a, pivots, info]


def _pivot(t: Tracer, a: View, k: Index) -> Scalar:
    def size(i: Index) -> Scalar:
        x = a[i, k]
        return abs(x.real) + abs(x.imag) if x.type.is_complex else abs(x)  # LAPACK ranks them so.

    return bring_largest_to(t, k, size, a)


def _note_first(info: View, fails: Scalar, k: Index) -> None:
    info.set(select(fails & info.value.eq(0), (k + 1).to(I32), info.value))


def potrf(t: Tracer, a: View, *, uplo: str) -> list[View]:
    """Factors A = L L^H within one triangle. `info` is the first pivot that is not positive."""
    lower = a if uplo == "L" else a.transposed  # The transpose has the transposed factor.
    info = t.variable("info", constant(0, I32))
    for k in t.range(0, len(a)):
        pivot = lower[k, k].real
        _note_first(info, ~(pivot > 0), k)
        lower[k, k] = root = sqrt(select(pivot > 0, pivot, math.nan))
        for i in t.range(k + 1, len(a)):
            lower[i, k] = factor = quotient(lower[i, k], root)
            for j in t.range(k + 1, i + 1):
                lower[i, j] = multiply_add(-factor, conj(lower[j, k]), lower[i, j])
    return [a, info]


def trsm(
    t: Tracer, a: View, b: View, *, side: str, uplo: str, trans_x: str, diag: str
) -> list[View]:
    """Solves op(A) X = B or X op(A) = B, by substitution in a view that is lower and left."""
    a, x = {"N": a, "T": a.transposed, "C": a.adjoint}[trans_x], b
    is_lower = (uplo == "L") == (trans_x == "N")
    if side == "R":
        a, x, is_lower = a.transposed, x.transposed, not is_lower
    if not is_lower:
        a, x = a.flipped(0, 1), x.flipped(0)
    for k in t.range(0, len(a)):
        if diag == "N":
            pivot = a[k, k]
            for j in t.range(0, x.shape[1]):
                x[k, j] = quotient(x[k, j], pivot)
        for i in t.range(k + 1, len(a)):
            factor = a[i, k]
            for j in t.range(0, x.shape[1]):
                x[i, j] = multiply_add(-factor, x[k, j], x[i, j])
    return [b]
