"""This module holds what the two ways to transform a dimension share, such as Bluestein's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType, complex_type
from refc.dialects.linalg.fft import roots_of_unity
from refc.dialects.scalar.expression import Index, Scalar, complex_of, select
from refc.dialects.scalar.indices import Indices
from refc.elements import Array
from refc.lowering.linalg.builder import Builder

# A signal takes the indices before, on and after an axis.
Signal = Callable[[Indices, Index, Indices], Scalar]
Element = Callable[..., Scalar]


def along(element: Element) -> Signal:
    return lambda before, k, after: element(*before, k, *after)


def whole(signal: Signal, d: int) -> Element:
    return lambda *index: signal(index[:d], index[d], index[d + 1 :])


@dataclass(frozen=True)
class Axis(ABC):
    """Transforms along one dimension, which has these sizes before and after it."""

    b: Builder
    before: Indices
    after: Indices
    part: ElementType

    @abstractmethod
    def transform(
        self, x: Signal, length: int, kept: int, is_inverse: bool, given: int | None = None
    ) -> Signal:
        """Computes the first `kept` of the sums over j of x[j] * exp(-+ 2 pi i j k / length).

        If `given` is a number, then x ends there, and is padded with zeros.
        """

    def from_real(self, x: Signal, length: int) -> Signal:
        """Computes the half of a real signal's spectrum that is not redundant."""
        return self.transform(x, length, length // 2 + 1, is_inverse=False)

    def to_real(self, half: Signal, length: int) -> Signal:
        """Undoes `from_real` without dividing. Term length - k is the conjugate of term k."""

        def mirrored(before: Indices, k: Index, after: Indices) -> Scalar:
            is_given = 2 * k <= length
            x = half(before, select(is_given, k, length - k), after)
            is_real = k.eq(0) | (2 * k).eq(length)
            return complex_of(x.real, select(is_real, 0, select(is_given, x.imag, -x.imag)))

        return self.transform(mirrored, length, length, is_inverse=True)

    def padded(self, x: Signal, given: int | None) -> Signal:
        if given is None:
            return x
        return lambda before, j, after: select(j < given, x(before, j, after), 0)

    def bluestein(self, x: Signal, length: int, kept: int, is_inverse: bool, longer: int) -> Signal:
        """Computes a convolution of a `longer` length instead, as 2jk = j^2 + k^2 - (k - j)^2."""
        squares = np.arange(length, dtype=np.int64) ** 2
        chirp = roots_of_unity(squares if is_inverse else -squares, 2 * length)
        taps = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
        chirp_at, response = self.table(chirp), self.table(np.fft.fft(taps) / longer)

        def chirped(before: Indices, j: Index, after: Indices) -> Scalar:
            return x(before, j, after).to(complex_type(self.part)) * chirp_at(j)

        spectrum = self.transform(chirped, longer, longer, is_inverse=False, given=length)

        def filtered(before: Indices, k: Index, after: Indices) -> Scalar:
            return spectrum(before, k, after) * response(k)

        convolved = self.transform(filtered, longer, kept, is_inverse=True)
        return lambda before, k, after: convolved(before, k, after) * chirp_at(k)

    def table(self, array: Array) -> Element:
        """Makes a complex constant, with its two parts in separate rows."""
        parts = self.b.constant(np.array([array.real, array.imag]), self.part)
        return lambda *index: complex_of(*(self.b.extract(parts, [n, *index]) for n in (0, 1)))

    def joined(self, parts: Sequence[Value]) -> Signal:
        """Reads a real tensor, or a complex one from its two parts."""

        def element(*index: Index) -> Scalar:
            real, *imag = (self.b.extract(part, index) for part in parts)
            return complex_of(real, *imag) if imag else real

        return along(element)
