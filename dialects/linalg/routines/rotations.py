"""This module holds what the QR iterations on tridiagonal and bidiagonal matrices share.

Such a matrix is a `Band`. A sweep of plane rotations chases a bulge down an unreduced block, which
shrinks the block's last off-diagonal element until its last value can be deflated. The choices of
direction, shift and sign are LAPACK's, so that the vectors usually get the signs that it gives.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from refc.dialects.core.types import BOOL, I32
from refc.dialects.linalg.routines.basics import (
    bring_largest_to,
    larger,
    normalizer,
    sqrt,
    swap_rows,
)
from refc.dialects.linalg.routines.tracer import Tracer, View
from refc.dialects.scalar.expression import Index, Scalar, constant, fma, select

# A value takes two or three sweeps as a rule, and some dozens if they go without a shift.
_MOST_SWEEPS = 300


class Rotation(NamedTuple):
    """The map from (x, y) to (c x + s y, c y - s x)."""

    c: Scalar
    s: Scalar

    def __call__(self, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
        return fma(self.c, x, self.s * y), fma(self.c, y, -(self.s * x))

    def inverted_if(self, condition: Scalar) -> "Rotation":
        return Rotation(self.c, select(condition, -self.s, self.s))


def either(condition: Scalar, first: Rotation, second: Rotation) -> Rotation:
    return Rotation(select(condition, first.c, second.c), select(condition, first.s, second.s))


def swapped_if(condition: Scalar, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    return select(condition, y, x), select(condition, x, y)


def givens(f: Scalar, g: Scalar) -> tuple[Rotation, Scalar]:
    """Returns the rotation with c >= 0 that takes (f, g) to (r, 0), and r."""
    scale, unscale = normalizer(larger(abs(f), abs(g)))
    x, y = select(g.eq(0), 1, f * scale), g * scale
    length = sqrt(fma(x, x, y * y))
    r = select(x < 0, -length, length)
    return Rotation(x / r, y / r), select(g.eq(0), f, r * unscale)


@dataclass(frozen=True)
class Band:
    """A real matrix with the diagonal `d` and the off-diagonal `e`.

    Each of `bases` is an orthogonal matrix with a row for each element of `d`, and gathers the
    rotations of one side. There are none if only the values are wanted.
    """

    t: Tracer
    d: View
    e: View
    bases: tuple[View, ...]

    def rotate(self, i: Index, *rotations: Rotation) -> None:
        """Applies a rotation to rows i and i + 1 of each basis."""
        for j in self.t.range(0, len(self.d) if self.bases else 0):
            for z, rotation in zip(self.bases, rotations, strict=False):
                z[i, j], z[i + 1, j] = rotation(z[i, j], z[i + 1, j])

    @contextmanager
    def mirrored(self, condition: Scalar) -> Iterator[None]:
        """Reverses the order of the rows for a while, so that a sweep need only run downwards."""
        self._mirror(condition)
        yield
        self._mirror(condition)

    def _mirror(self, condition: Scalar) -> None:
        with self.t.when(condition):
            for x in (self.d, self.e, *self.bases):
                for i in self.t.range(0, len(x) // 2):
                    swap_rows(self.t, x, i, len(x) - 1 - i)

    def diagonalize(
        self,
        split: Callable[[Index], Scalar],
        solve_pair: Callable[[Index], None],
        sweep: Callable[[Scalar, Index], None],
    ) -> Scalar:
        """Turns `e` to zeros from the end up, and returns whether that succeeded.

        `split(last)` zeros the negligible elements above `last`, and returns the first row of the
        block that ends there. `solve_pair(i)` diagonalizes rows i and i + 1, and
        `sweep(first, last)` takes one step on a longer block.
        """
        t, e = self.t, self.e
        has_converged = t.variable("has_converged", constant(True, BOOL))
        for last in t.backwards(1, len(self.d)):

            def is_deflated(last: Index = last) -> Scalar:
                return ~(abs(e[last - 1]) > 0)  # A NaN ends the iteration too.

            with t.until(is_deflated, _MOST_SWEEPS), t.when(~is_deflated()):
                first = split(last)
                steps = last.to(I32) - first
                with t.when(steps.eq(1)):
                    solve_pair(last - 1)
                    e[last - 1] = 0
                if len(self.d) > 2:
                    with t.when(steps > 1):
                        sweep(first, last)
            has_converged.set(has_converged.value & e[last - 1].eq(0))
        return has_converged.value

    def rows_between(self, first: Scalar, last: Index) -> Iterator[tuple[Index, Scalar]]:
        """Counts from `first`, which is data, to below `last`. It also says if a row is first."""
        for i in self.t.range(0, last):
            with self.t.when(i.to(I32) >= first):
                yield i, first.eq(i.to(I32))

    def sort(self, key: Callable[[Scalar], Scalar]) -> None:
        """Orders the values, and the rows of the bases with them, by falling keys."""
        for k in self.t.range(0, len(self.d) - 1):
            bring_largest_to(self.t, k, lambda i: key(self.d[i]), self.d, *self.bases)
