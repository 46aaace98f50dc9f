"""This module transforms a dimension by Stockham's algorithm, as a few contractions.

The radices are large, so a transform is a few stages, and each is a product with a small matrix.
That takes more arithmetic than butterflies do, but it runs in the contraction schedule's
registers and passes over memory less often. Real and imaginary parts are kept in separate rows.
"""

import numpy as np

from refc.dialects.linalg.fft import roots_of_unity
from refc.dialects.scalar.expression import Scalar, complex_of, constant, select
from refc.dialects.scalar.indices import Indices
from refc.lowering.analysis.radices import radices
from refc.lowering.linalg.builder import Sizes
from refc.lowering.linalg.builder.fourier.axis import Axis, Signal

_LARGEST_RADIX = 32  # Small primes are merged into stages of up to this radix.
_LARGEST_PRIME = 127  # Up to here, one stage of this radix costs less than Bluestein's.


class ByProducts(Axis):
    def transform(
        self, x: Signal, length: int, kept: int, is_inverse: bool, given: int | None = None
    ) -> Signal:
        x, stages = self.padded(x, given), radices(length, _LARGEST_RADIX)
        if max(stages, default=1) > _LARGEST_PRIME:
            return self.bluestein(x, length, kept, is_inverse, 1 << (2 * length - 2).bit_length())
        done = 1
        for radix in stages:
            rest = length // (done * radix)
            rows = radix if rest > 1 else -(-kept // done)
            x = self._stage(x, done, radix, rest, rows, 1 if is_inverse else -1)
            done *= radix
        return x

    def _stage(self, x: Signal, done: int, radix: int, rest: int, rows: int, sign: int) -> Signal:
        """Merges transforms of `done` points into ones of `done * radix` points.

        y[q, f, m] = the sum over t of root(q t / radix) * root(f t / (done radix)) * x[f, t, m].
        """
        b, d = self.b, len(self.before)
        small = roots_of_unity(sign * np.outer(range(rows), range(radix)), radix)
        matrix = b.constant(
            np.array([[small.real, -small.imag], [small.imag, small.real]]), self.part
        )
        turns = sign * np.outer(range(radix), range(done))
        twiddle = self.table(roots_of_unity(turns, done * radix))
        origin = [constant(0)] * (d + len(self.after))
        parts = 2 if x(origin[:d], constant(0), origin[d:]).type.is_complex else 1

        def term(i: Indices, k: Indices) -> Scalar:
            (part, q, f, m), (source_part, t) = i[d : d + 4], k
            z = x(i[:d], (f * radix + t) * rest + m, i[d + 4 :])
            z = z * twiddle(t, f) if done > 1 else z
            factor = select(source_part.eq(0), z.real, z.imag)
            return b.extract(matrix, [part, source_part, q, t]) * factor

        sizes: Sizes = [*self.before, 2, rows, done, rest, *self.after]
        y = b.sum(sizes, [parts, radix], self.part, term)
        y = b.reshape(y, [*self.before, 2, rows * done * rest, *self.after])
        return lambda before, k, after: complex_of(
            *(b.extract(y, [*before, part, k, *after]) for part in (0, 1))
        )
