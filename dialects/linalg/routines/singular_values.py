"""This module finds the singular value decomposition.

Reflectors from both sides make the matrix real and bidiagonal, and the QR iteration of Golub and
Kahan makes that diagonal. Where a shift would spoil the small values, a sweep goes without one, as
Demmel and Kahan proposed. That sweep also gets past a zero on the diagonal.
"""

from dataclasses import dataclass

from refc.dialects.core.types import I32
from refc.dialects.linalg.routines.basics import (
    hypot,
    identity,
    larger,
    normalize,
    smallest_normal,
    unit_roundoff,
)
from refc.dialects.linalg.routines.householder import eliminate, geqrf, multiply_by_q
from refc.dialects.linalg.routines.rotations import Band, either, givens, swapped_if
from refc.dialects.linalg.routines.tracer import Tracer, View
from refc.dialects.scalar.expression import Index, Scalar, constant, select
from refc.dialects.scalar.formulas.floats import is_nan, with_sign_of

NOT_FINITE = -4  # LAPACK gives this `info` for a matrix that holds a NaN.
_ROUNDOFFS = 10  # An error of so many roundoffs is negligible.
_THIN = 11 / 6  # With sides of this ratio, it pays to start with a QR factorization.


def gesdd(t: Tracer, a: View, *, mode: str) -> list[View | None]:
    """Returns the falling values, U, V^H and `info`, after a result that LAPACK only overwrites."""
    (rows, columns), k = a.shape, min(a.shape)
    unscale = normalize(t, a)
    values, u, vh = t.array("values", a.type.part, k), None, None
    if mode == "N":
        has_converged = _decompose(t, a if rows >= columns else a.adjoint, values)
    else:
        u = identity(t, "u", a.type, rows, rows if mode == "A" else k)
        vh = identity(t, "vh", a.type, columns if mode == "A" else k, columns)
        decompose = _decompose_thin if max(a.shape) >= max(int(_THIN * k), k + 1) else _decompose
        has_converged = decompose(t, a, values, u, vh.adjoint)
    for i in t.range(0, k):
        values[i] *= unscale
    info = select(is_nan(unscale), NOT_FINITE, (~has_converged).to(I32))
    return [None, values, u, vh, t.variable("info", info)]


def _decompose_thin(t: Tracer, a: View, values: View, *sides: View) -> Scalar:
    """Decomposes the square factor of QR, or of LQ if the matrix is wide."""
    is_wide = len(a) < a.shape[1]
    tall, taus = geqrf(t, a.adjoint if is_wide else a)
    r = t.array("r", a.type, len(taus), len(taus))
    for i, j in t.indices(r):
        r[i, j] = select(i <= j, tall[i, j], 0)
    has_converged = _decompose(t, r.adjoint if is_wide else r, values, *sides)
    multiply_by_q(t, tall, taus, sides[is_wide])
    return has_converged


def _decompose(t: Tracer, a: View, d: View, *sides: View) -> Scalar:
    """Finds the values `d`. The `sides`, if any, start as identities and become U and V."""
    n, is_wide = len(d), len(a) < a.shape[1]
    tall = a.adjoint if is_wide else a
    across, e = tall.adjoint.without_first_row, t.array("e", d.type, n - 1)
    column_taus, row_taus = t.array("taus", a.type, n), t.array("taus", a.type, n - 1)
    for k in t.range(0, n):
        column_taus[k] = eliminate(t, tall, k)
        d[k] = tall[k, k].real
        with t.when(k < n - 1):
            row_taus[k] = eliminate(t, across, k)
            e[k] = across[k, k].real

    band = Band(t, d, e, tuple(identity(t, "z", d.type, n, n) for _ in sides))
    for i in t.range(0, n - 1 if is_wide else 0):  # A wide matrix gave a lower bidiagonal one.
        rotation, d[i] = givens(d[i], e[i])
        e[i], d[i + 1] = rotation.s * d[i + 1], rotation.c * d[i + 1]
        band.rotate(i, rotation)
    has_converged = _diagonalize(band)

    if sides:
        for side, z in zip(sides, band.bases, strict=True):
            for i, j in t.indices(z):
                side[i, j] = z[j, i]
        multiply_by_q(t, tall, column_taus, sides[is_wide])
        multiply_by_q(t, across, row_taus, sides[not is_wide].without_first_row)
    return has_converged


def _diagonalize(band: Band) -> Scalar:
    """Turns an upper bidiagonal matrix into its sorted singular values."""
    t, d = band.t, band.d
    is_mirrored = abs(d[0]) < abs(d[len(d) - 1])  # The iteration deflates the smaller end first.
    smallest, largest = (t.variable(name, constant(0, d.type)) for name in ("smallest", "largest"))
    steps = _Steps(band, is_mirrored, smallest, largest)
    _swap_sides(band, is_mirrored)
    with band.mirrored(is_mirrored):
        has_converged = band.diagonalize(steps.split, steps.solve_pair, steps.sweep)
    _swap_sides(band, is_mirrored)
    for i in t.range(0, len(d)):
        value = d[i]
        d[i] = abs(value)
        for right in band.bases[1:]:
            for j in t.range(0, len(d)):
                right[i, j] = select(value < 0, -right[i, j], right[i, j])
    band.sort(lambda value: value)
    return has_converged


def _swap_sides(band: Band, condition: Scalar) -> None:
    """Swaps the bases, since a mirrored matrix is upper bidiagonal only once it is transposed."""
    if band.bases:
        left, right = band.bases
        for index in band.t.indices(left):
            left[index], right[index] = swapped_if(condition, left[index], right[index])


@dataclass(frozen=True)
class _Steps:
    """The steps of the iteration. `split` estimates the extreme values of its block for `sweep`."""

    band: Band
    is_mirrored: Scalar
    smallest: View
    largest: View

    @property
    def tolerance(self) -> float:
        """An off-diagonal element is negligible below this part of the values beside it."""
        return _ROUNDOFFS * unit_roundoff(self.smallest.type)

    def split(self, last: Index) -> Scalar:
        t, d, e = self.band.t, self.band.d, self.band.e
        first = t.variable("first", constant(0, I32))
        bound = t.variable("bound", abs(d[0]))  # This estimates the least value of the rows so far.
        self.smallest.set(bound.value)
        self.largest.set(bound.value)
        underflow = smallest_normal(d.type) / unit_roundoff(d.type)
        for i in t.range(0, last):
            size, below, above = abs(e[i]), abs(d[i + 1]), bound.value
            beside = select(i.eq(last - 1), larger(above, below), above)
            ends = size <= self.tolerance * beside + underflow
            e[i] = select(ends, 0, e[i])
            first.set(select(ends, (i + 1).to(I32), first.value))
            bound.set(select(ends, below, below * (above / (above + size))))
            is_smallest = ends | (bound.value < self.smallest.value)
            self.smallest.set(select(is_smallest, bound.value, self.smallest.value))
            self.largest.set(select(ends, below, larger(larger(size, below), self.largest.value)))
        return first.value

    def solve_pair(self, i: Index) -> None:
        """Diagonalizes [[f, g], [0, h]], or its mirror image if that makes |f| >= |h|."""
        d, g = self.band.d, self.band.e[i]
        top, bottom = swapped_if(self.is_mirrored, d[i], d[i + 1])
        is_swapped = abs(top) < abs(bottom)
        f, h = swapped_if(is_swapped, top, bottom)
        total, gap = abs(f) + abs(h), abs(f) - abs(h)
        wide, narrow = hypot(total, g), hypot(gap, g)
        excess = (g / (wide + total) + g / (narrow + gap)) / 2  # The greater value is |f| + g this.
        right, _ = givens(f, ((wide + narrow) / 2 + abs(f)) * excess)
        left, major = givens(right(f, g)[0], right.s * h)
        left, right = (
            either(is_swapped, other._replace(c=other.s, s=other.c), own)
            for own, other in ((left, right), (right, left))
        )
        rotations = (
            either(self.is_mirrored, other, own).inverted_if(self.is_mirrored)
            for own, other in ((left, right), (right, left))
        )
        self.band.rotate(i, *rotations)
        d[i], d[i + 1] = swapped_if(self.is_mirrored, major, f / major * h)

    def sweep(self, first: Scalar, last: Index) -> None:
        t, d = self.band.t, self.band.d
        noise = unit_roundoff(d.type) * self.largest.value
        can_shift = len(d) * self.tolerance * self.smallest.value > noise
        with t.when(can_shift):
            self._sweep_with_shift(first, last)
        with t.when(~can_shift):
            self._sweep_without_shift(first, last)

    def _sweep_with_shift(self, first: Scalar, last: Index) -> None:
        """The shift is the lesser singular value of the last two rows."""
        t, d, e = self.band.t, self.band.d, self.band.e
        x, y, coupling = abs(d[last - 1]), abs(d[last]), e[last - 1]
        shift = x * (2 * y / (hypot(x + y, coupling) + hypot(x - y, coupling)))
        pending, c, s = (t.variable(name, constant(1, d.type)) for name in ("pending", "c", "s"))
        for i, is_first in self.band.rows_between(first, last):
            top = d[i]
            shifted = (abs(top) - shift) * (with_sign_of(1, top) + shift / top)
            right, r = givens(select(is_first, shifted, pending.value), s.value * e[i])
            with t.when(~is_first):
                e[i - 1] = r
            top, beside = right(top, c.value * e[i])
            left, d[i] = givens(top, right.s * d[i + 1])
            beside, d[i + 1] = left(beside, right.c * d[i + 1])
            pending.set(beside)
            c.set(left.c)
            s.set(left.s)
            self.band.rotate(i, left, right)
        e[last - 1] = pending.value

    def _sweep_without_shift(self, first: Scalar, last: Index) -> None:
        """This sweep never subtracts, so each element keeps its relative accuracy."""
        t, d, e = self.band.t, self.band.d, self.band.e
        right_c, c, s = (t.variable(name, constant(1, d.type)) for name in ("right_c", "c", "s"))
        for i, is_first in self.band.rows_between(first, last):
            right, r = givens(d[i] * right_c.value, e[i])
            with t.when(~is_first):
                e[i - 1] = s.value * r
            left, d[i] = givens(c.value * r, d[i + 1] * right.s)
            right_c.set(right.c)
            c.set(left.c)
            s.set(left.s)
            self.band.rotate(i, left, right)
        corner = d[last] * right_c.value
        d[last], e[last - 1] = corner * c.value, corner * s.value
