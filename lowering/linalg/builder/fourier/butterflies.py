"""This module transforms a dimension with `linalg_ext.fft`, which a CPU runs as butterflies.

That schedule keeps a vector of transforms in the cache, with one in each lane. So it suits many
transforms of a moderate length that has no large prime factor. Any other is reduced to those, by
the method that a rough model finds cheapest:

- The four-step method views one long transform as a matrix, and transforms columns and then rows.
- Bluestein's method turns any length into a convolution, whose length can be chosen.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refc.dialects import linalg
from refc.dialects.core.op import Value
from refc.dialects.linalg.fft import roots_of_unity, twiddle_table
from refc.dialects.linalg.nest import loops_over
from refc.dialects.scalar.expression import ZERO, Index, Scalar, complex_of, constant, select
from refc.dialects.scalar.formulas.real_spectra import packed, unpacked
from refc.dialects.scalar.indices import Indices
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.analysis.radices import radices, transform_cycles
from refc.lowering.linalg.builder.fourier.axis import Axis, Signal
from refc.lowering.linalg.builder.nests import type_with

_LONGEST = 8192  # A vector of complex transforms of this length takes up to 1 MiB of cache.
_LARGEST_PRIME = 401  # A stage sums half so many terms in a row, which bounds its rounding error.
_LANES = 16  # The model takes a vector to hold so many transforms.
_DISPATCH_CYCLES = 1000  # A method must save this much to be worth one more kernel.
# Bluestein's length is a power of 2 times one of these.
_ODD_FACTORS = (1, 3, 5, 7, 9, 15, 25, 27, 45)


class _Plan(NamedTuple):
    """A way to transform. It is one `linalg_ext.fft` unless it has `columns` or `longer`."""

    cycles: float
    columns: int = 0  # The four-step method's matrix has so many columns.
    longer: int = 0  # Bluestein's convolution has this length.

    @property
    def is_direct(self) -> bool:
        return not (self.columns or self.longer)


def _direct_cycles(length: int, count: int) -> float:
    if length > _LONGEST or max(radices(length), default=1) > _LARGEST_PRIME:
        return math.inf
    return -(-count // _LANES) * transform_cycles(length) + _DISPATCH_CYCLES


def _factored_plans(length: int, count: int) -> Iterator[_Plan]:
    yield _Plan(_direct_cycles(length, count))
    for columns in range(math.isqrt(length), max(length // _LONGEST, 2) - 1, -1):
        if length % columns == 0:
            rows = length // columns
            steps = _direct_cycles(rows, columns), _direct_cycles(columns, rows)
            # Of the pairs that cost about the same, the squarest needs the least cache.
            skew = 1 + math.log2(rows / columns) / 16
            cycles = count * (sum(steps) - 2 * _DISPATCH_CYCLES) * skew + 2 * _DISPATCH_CYCLES
            yield _Plan(cycles, columns=columns)


def _plan(length: int, count: int) -> _Plan:
    """Returns the cheapest way to compute `count` complex transforms."""
    plans = list(_factored_plans(length, count))
    for odd in _ODD_FACTORS:
        longer = odd << ((2 * length - 2) // odd).bit_length()
        plans.append(_Plan(2 * min(_factored_plans(longer, count)).cycles, longer=longer))
    return min(plans)


class ByButterflies(Axis):
    def transform(
        self, x: Signal, length: int, kept: int, is_inverse: bool, given: int | None = None
    ) -> Signal:
        if length == 1:
            return x
        plan = self._plan(length)
        if plan.longer:
            return self.bluestein(self.padded(x, given), length, kept, is_inverse, plan.longer)
        if is_inverse:  # The inverse is the same transform, with the two parts swapped.
            return _swapped(self.transform(_swapped(x), length, kept, False, given))
        if plan.columns:
            return self._four_step(self.padded(x, given), length, kept, plan.columns)
        return self.joined(self._fft(x, length, given or length, kept))

    def from_real(self, x: Signal, length: int) -> Signal:
        half = length // 2
        if self._is_one_real_op(length):
            return self.joined(self._fft(x, length, length, half + 1, takes=1))
        if length % 2:
            return super().from_real(x, length)

        def pairs(before: Indices, j: Index, after: Indices) -> Scalar:
            return complex_of(x(before, 2 * j, after), x(before, 2 * j + 1, after))

        z, root = self.transform(pairs, half, half, is_inverse=False), self._half_circle(length)

        def spectrum(before: Indices, k: Index, after: Indices) -> Scalar:
            # The spectrum of z repeats after `half` terms. A select keeps the reads contiguous.
            low, high = (
                select(n < half, z(before, n, after), z(before, ZERO, after)) for n in (k, half - k)
            )
            return unpacked(low, high, root(before, k, after))[0]

        return spectrum

    def to_real(self, half: Signal, length: int) -> Signal:
        b, count, d = self.b, length // 2, len(self.before)
        if self._is_one_real_op(length):
            return self.joined(self._fft(half, length, count + 1, length, gives=1))
        if length % 2:
            return super().to_real(half, length)
        root = self._half_circle(length)

        def spectrum(before: Indices, k: Index, after: Indices) -> Scalar:
            terms = (half(before, n, after) for n in (k, count - k))
            low, high = (complex_of(x.real, select(k.eq(0), 0, x.imag)) for x in terms)
            return packed(low, high, root(before, k, after))[0]

        z = self.transform(spectrum, count, count, is_inverse=True)

        def point(*i: Index) -> Scalar:
            pair = z(i[:d], i[d], i[d + 2 :])
            return select(i[d + 1].eq(0), pair.real, pair.imag)

        points = b.tabulate([*self.before, count, 2, *self.after], point)
        return self.joined([b.reshape(points, [*self.before, length, *self.after])])

    def _plan(self, length: int) -> _Plan:
        return _plan(length, max(estimated_count([*self.before, *self.after]), 1))

    def _is_one_real_op(self, length: int) -> bool:
        return length > 1 and self._plan(length if length % 2 else length // 2).is_direct

    def _half_circle(self, length: int) -> Signal:
        root = self.table(roots_of_unity(-np.arange(length // 2 + 1), length))
        return lambda before, k, after: root(k)

    def _four_step(self, x: Signal, length: int, kept: int, columns: int) -> Signal:
        """Transforms the columns of x[row, column], twiddles, and transforms the rows.

        The second step reads its operand transposed, so that its result is in the natural order.
        """
        rows = length // columns

        def matrix(before: Indices, row: Index, rest: Indices) -> Scalar:
            return x(before, row * columns + rest[0], rest[1:])

        down = replace(self, after=[constant(columns), *self.after])
        y = self.joined(down._fft(matrix, rows, rows, rows))
        twiddle = self.table(roots_of_unity(-np.outer(range(rows), range(columns)), length))

        def twiddled(before: Indices, column: Index, rest: Indices) -> Scalar:
            return y(before, rest[0], [column, *rest[1:]]) * twiddle(rest[0], column)

        across, needed = replace(self, after=[constant(rows), *self.after]), -(-kept // rows)
        parts = across._fft(twiddled, columns, columns, needed)
        sizes = [*self.before, constant(needed * rows), *self.after]
        return self.joined([self.b.reshape(part, sizes) for part in parts])

    def _fft(
        self, x: Signal, length: int, given: int, kept: int, takes: int = 2, gives: int = 2
    ) -> Sequence[Value]:
        """Emits one op that `takes` and `gives` so many parts, after the map of its operands."""
        b, d = self.b, len(self.before)
        sizes = (*self.before, constant(given), *self.after)
        index = loops_over(sizes)
        z = x(index[:d], index[d], index[d + 1 :])
        ins = b.nest(linalg.Nest(sizes, len(sizes), (z.real, z.imag)[:takes]))
        type = type_with([*self.before, constant(kept), *self.after], self.part)
        roots = b.constant(twiddle_table(length), self.part)
        return b.insert(
            linalg.Fft.build(*[type] * gives, roots=roots, ins=ins, dimension=d)
        ).results


def _swapped(x: Signal) -> Signal:
    return lambda *index: complex_of((z := x(*index)).imag, z.real)
