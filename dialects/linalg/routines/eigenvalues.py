"""This module finds the eigenvalues and eigenvectors of a Hermitian matrix.

Reflectors from both sides make the matrix real and tridiagonal, and the implicit QR iteration with
Wilkinson's shift makes that diagonal.
"""

from functools import partial

from refc.dialects.core.types import I32
from refc.dialects.linalg.routines.basics import (
    hypot,
    identity,
    normalize,
    smallest_normal,
    unit_roundoff,
)
from refc.dialects.linalg.routines.householder import eliminate, multiply_by_q, reflect
from refc.dialects.linalg.routines.rotations import Band, Rotation, either, givens, swapped_if
from refc.dialects.linalg.routines.tracer import Tracer, View
from refc.dialects.scalar.expression import Index, Scalar, constant, fma, select
from refc.dialects.scalar.formulas.complex_arithmetic import conj
from refc.dialects.scalar.formulas.floats import is_nan, with_sign_of


def syevd(t: Tracer, a: View, *, mode: str, uplo: str) -> list[View | None]:
    """Returns the vectors as columns, the rising values, and `info`, which is 1 on failure."""
    n, real = len(a), a.type.part

    def oriented(x: View, *dimensions: int) -> View:
        """Flips a view if the upper triangle is given, since that makes it the lower one."""
        return x if uplo == "L" else x.flipped(*dimensions)

    a = oriented(a, 0, 1)
    for i in t.range(0, n):
        a[i, i] = a[i, i].real
        for j in t.range(0, i):
            a[j, i] = conj(a[i, j])
    unscale = normalize(t, a)
    d, e = t.array("d", real, n), t.array("e", real, n - 1)
    taus = _tridiagonalize(t, a, oriented(d, 0), oriented(e, 0))

    band = Band(t, d, e, (identity(t, "z", real, n, n),) if mode == "V" else ())
    is_mirrored = ~(abs(d[n - 1]) < abs(d[0]))  # The iteration deflates the smaller end first.
    with band.mirrored(is_mirrored):
        steps = (
            partial(_split, band),
            partial(_solve_pair, band, is_mirrored),
            partial(_sweep, band),
        )
        has_converged = band.diagonalize(*steps)
    band.sort(lambda value: -value)
    for i in t.range(0, n):
        d[i] *= unscale

    vectors = None
    if mode == "V":
        vectors = t.array("vectors", a.type, n, n)
        for i, j in t.indices(vectors):
            vectors[i, j] = band.bases[0][j, i]
        multiply_by_q(t, a.without_first_row, taus, oriented(vectors, 0).without_first_row)
    return [vectors, d, t.variable("info", (is_nan(unscale) | ~has_converged).to(I32))]


def _tridiagonalize(t: Tracer, a: View, d: View, e: View) -> View:
    """Fills `d` and `e`, leaves the reflectors under the subdiagonal, and returns their taus."""
    below, taus = a.without_first_row, t.array("taus", a.type, len(e))
    for k in t.range(0, len(e)):
        taus[k] = tau = eliminate(t, below, k)
        reflect(t, below, k, conj(tau), a.adjoint.without_first_row, first_column=k + 1)
        d[k], e[k] = a[k, k].real, below[k, k].real
    d[len(e)] = a[len(e), len(e)].real
    return taus


def _split(band: Band, last: Index) -> Scalar:
    t, d, e = band.t, band.d, band.e
    first = t.variable("first", constant(0, I32))
    for i in t.range(0, last):
        x, neighbours = e[i], abs(d[i] * d[i + 1])
        is_negligible = x * x <= fma(
            neighbours, unit_roundoff(d.type) ** 2, smallest_normal(d.type)
        )
        e[i] = select(is_negligible, 0, x)
        first.set(select(is_negligible, (i + 1).to(I32), first.value))
    return first.value


def _solve_pair(band: Band, is_mirrored: Scalar, i: Index) -> None:
    """Diagonalizes [[a, b], [b, c]], and puts the value of the larger magnitude first."""
    d, b = band.d, band.e[i]
    a, c = swapped_if(is_mirrored, d[i], d[i + 1])
    mean, half_gap = (a + c) / 2, (a - c) / 2
    radius = hypot(half_gap, b)
    major = select(mean < 0, mean - radius, mean + radius)
    minor = fma(a, c / major, -(b / major) * b)
    # This is the vector of the value that is nearer to `c`. LAPACK keeps its larger part positive.
    lean = select(half_gap < 0, half_gap - radius, half_gap + radius)
    is_steep = abs(lean) > abs(b)
    (greater, lesser), _ = givens(*swapped_if(is_steep, -b, lean))
    x, y = swapped_if(is_steep, greater, lesser)
    rotation = either((mean < 0).eq(half_gap < 0), Rotation(-y, x), Rotation(x, y))
    band.rotate(i, rotation.inverted_if(is_mirrored))
    d[i], d[i + 1] = swapped_if(is_mirrored, major, minor)


def _sweep(band: Band, first: Scalar, last: Index) -> None:
    """Takes one implicit QR step. `moved` is what the last rotation added to the row above."""
    t, d, e = band.t, band.d, band.e
    corner, coupling = d[last], e[last - 1]
    half_gap = (d[last - 1] - corner) / 2
    lean = half_gap + with_sign_of(hypot(half_gap, coupling), half_gap)
    shift = corner - coupling * (coupling / lean)

    zero, one = constant(0, d.type), constant(1, d.type)
    c, s = t.variable("c", one), t.variable("s", one)
    moved, pending = t.variable("moved", zero), t.variable("pending", zero)
    for i, is_first in band.rows_between(first, last):
        bulge, kept = s.value * e[i], c.value * e[i]
        rotation, r = givens(select(is_first, d[i] - shift, pending.value), bulge)
        with t.when(~is_first):
            e[i - 1] = r
        top = d[i] - moved.value
        turn = fma(d[i + 1] - top, rotation.s, 2 * rotation.c * kept)
        moved.set(rotation.s * turn)
        d[i] = top + moved.value
        pending.set(fma(rotation.c, turn, -kept))
        c.set(rotation.c)
        s.set(rotation.s)
        band.rotate(i, rotation)
    d[last], e[last - 1] = corner - moved.value, pending.value
