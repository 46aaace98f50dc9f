"""This module lowers FFTs by Stockham's algorithm, or by Bluestein's if a prime factor is large.

The radices are large, so a transform is a few stages, and each is a product with a small matrix.
That takes more arithmetic than butterflies do, but it runs in the contraction schedule's
registers and passes over memory less often. Real and imaginary parts are kept in separate rows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType, complex_type
from refc.dialects.scalar.expression import Index, Scalar, complex_of, constant, select
from refc.dialects.scalar.indices import Indices
from refc.elements import Array
from refc.lowering.linalg.builder import Builder, Sizes

MAX_LENGTH = 2**25  # A transform's roots of unity are constants of the artifact.
_LARGEST_RADIX = 32  # Small primes are merged into stages of up to this radix.
_LARGEST_PRIME = 127  # Up to here, one stage of this radix costs less than Bluestein's.

# A signal takes the indices before, on and after an axis.
Signal = Callable[[Indices, Index, Indices], Scalar]
Element = Callable[..., Scalar]


def transformed(
    b: Builder,
    value: Value,
    fft_type: str,
    lengths: Sequence[int],
    result_sizes: Sequence[int],
    type: ElementType,
) -> Value:
    """Transforms the last dimensions in turn. The real one is first, or last for an inverse."""
    if max(lengths) > MAX_LENGTH:
        raise b.anchor_op.error(f"is not supported for a length over {MAX_LENGTH}")
    sizes, is_inverse = list(b.shape(value)), fft_type.startswith("I")
    first = len(sizes) - len(lengths)
    if 0 in lengths:
        return b.tabulate([*sizes[:first], *result_sizes], lambda *_: constant(0, type))

    def operand(*index: Index) -> Scalar:
        return b.extract(value, index)

    element: Element = operand
    axes = list(enumerate(zip(lengths, result_sizes, strict=True), first))
    for d, (length, kept) in axes if is_inverse else reversed(axes):
        axis = _Axis(b, sizes[:d], sizes[d + 1 :], type.part)
        signal = _along(element)
        if fft_type == "IRFFT" and d == len(sizes) - 1:
            signal = _mirrored(signal, length)
        element = _whole(axis.transform(signal, length, kept, is_inverse), d)
        sizes[d] = constant(kept)

    def result(*index: Index) -> Scalar:
        x, count = element(*index).to(complex_type(type.part)), math.prod(lengths)
        return (complex_of(x.real / count, x.imag / count) if is_inverse else x).to(type)

    return b.tabulate(sizes, result)


def _along(element: Element) -> Signal:
    return lambda before, k, after: element(*before, k, *after)


def _whole(signal: Signal, d: int) -> Element:
    return lambda *index: signal(index[:d], index[d], index[d + 1 :])


def _mirrored(half: Signal, length: int) -> Signal:
    """Returns the whole spectrum of a real signal, where x[length - k] is the conjugate of x[k]."""

    def signal(before: Indices, k: Index, after: Indices) -> Scalar:
        is_given = 2 * k <= length
        x = half(before, select(is_given, k, length - k), after)
        is_real = k.eq(0) | (2 * k).eq(length)
        return complex_of(x.real, select(is_real, 0, select(is_given, x.imag, -x.imag)))

    return signal


@dataclass(frozen=True)
class _Axis:
    """Transforms along one dimension, which has these sizes before and after it."""

    b: Builder
    before: Sizes
    after: Sizes
    part: ElementType

    def transform(self, x: Signal, length: int, kept: int, is_inverse: bool) -> Signal:
        """Computes the first `kept` of the sums over j of x[j] * exp(-+ 2 pi i j k / length)."""
        sign, radices = 1 if is_inverse else -1, _radices(length)
        if max(radices, default=1) > _LARGEST_PRIME:
            return self._bluestein(x, length, kept, sign)
        done = 1
        for radix in radices:
            rest = length // (done * radix)
            rows = radix if rest > 1 else -(-kept // done)
            x = self._stage(x, done, radix, rest, rows, sign)
            done *= radix
        return x

    def _stage(self, x: Signal, done: int, radix: int, rest: int, rows: int, sign: int) -> Signal:
        """Merges transforms of `done` points into ones of `done * radix` points.

        y[q, f, m] = the sum over t of root(q t / radix) * root(f t / (done radix)) * x[f, t, m].
        """
        b, d = self.b, len(self.before)
        small = _roots(sign * np.outer(range(rows), range(radix)), radix)
        matrix = b.constant(
            np.array([[small.real, -small.imag], [small.imag, small.real]]), self.part
        )
        twiddle = self._table(_roots(sign * np.outer(range(radix), range(done)), done * radix))
        origin = [constant(0)] * (d + len(self.after))
        parts = 2 if x(origin[:d], constant(0), origin[d:]).type.is_complex else 1

        def term(i: Indices, k: Indices) -> Scalar:
            (part, q, f, m), (source_part, t) = i[d : d + 4], k
            z = x(i[:d], (f * radix + t) * rest + m, i[d + 4 :])
            z = z * twiddle(t, f) if done > 1 else z
            factor = select(source_part.eq(0), z.real, z.imag)
            return b.extract(matrix, [part, source_part, q, t]) * factor

        sizes = [*self.before, 2, rows, done, rest, *self.after]
        y = b.sum(sizes, [parts, radix], self.part, term)
        y = b.reshape(y, [*self.before, 2, rows * done * rest, *self.after])
        return lambda before, k, after: complex_of(
            *(b.extract(y, [*before, part, k, *after]) for part in (0, 1))
        )

    def _bluestein(self, x: Signal, length: int, kept: int, sign: int) -> Signal:
        """Computes a convolution at a power of 2 instead, since 2jk = j^2 + k^2 - (k - j)^2."""
        longer = 1 << (2 * length - 2).bit_length()
        chirp = _roots(sign * np.arange(length, dtype=np.int64) ** 2, 2 * length)
        taps = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
        chirp_at, response = self._table(chirp), self._table(np.fft.fft(taps) / longer)

        def padded(before: Indices, j: Index, after: Indices) -> Scalar:
            z = x(before, j, after).to(complex_type(self.part))
            return select(j < length, z * chirp_at(j), 0)

        spectrum = self.transform(padded, longer, longer, is_inverse=False)

        def filtered(before: Indices, k: Index, after: Indices) -> Scalar:
            return spectrum(before, k, after) * response(k)

        convolved = self.transform(filtered, longer, kept, is_inverse=True)
        return lambda before, k, after: convolved(before, k, after) * chirp_at(k)

    def _table(self, array: Array) -> Element:
        parts = self.b.constant(np.array([array.real, array.imag]), self.part)
        return lambda *index: complex_of(*(self.b.extract(parts, [n, *index]) for n in (0, 1)))


def _radices(length: int) -> list[int]:
    """Returns as few small factors as will do, of about equal size. A large prime stands alone."""
    primes, divisor = [], 2
    while length > 1:
        divisor = length if divisor * divisor > length else divisor
        if length % divisor:
            divisor += 1
        else:
            primes.append(divisor)
            length //= divisor
    for count in range(1, len(primes)):
        radices = [1] * count
        for prime in reversed(primes):
            radices[radices.index(min(radices))] *= prime
        if all(radix <= _LARGEST_RADIX or radix in primes for radix in radices):
            return radices
    return primes


def _roots(turns: Array, whole: int) -> Array:
    """Returns exp(2 pi i turns / whole). Quarter turns are exact, so the angles stay small."""
    quarters, rest = np.divmod(8 * (turns % whole) + whole, 2 * whole)
    angles = (rest - whole) * (np.pi / (4 * whole))
    return np.asarray(np.exp(1j * angles) * np.array([1, 1j, -1, -1j])[quarters % 4])
