"""This module writes out the Fourier transform of a few points, as expressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from refc.codegen.builder import KernelBuilder
from refc.dialects.linalg.fft import roots_of_unity
from refc.dialects.scalar.expression import Operand, Scalar, complex_of, fma
from refc.dialects.scalar.formulas.complex_arithmetic import over_i, times


@dataclass(frozen=True)
class Butterflies:
    """Writes complex arithmetic, with fused multiply-adds if the processor has them."""

    b: KernelBuilder
    has_fma: bool

    def transform(self, points: Sequence[Scalar]) -> list[Scalar]:
        """Returns the points' spectrum, which is computed here to free their registers."""
        spectrum = self._spectrum(points)
        for z in spectrum:
            self.b.emit(z.real)
            self.b.emit(z.imag)
        return spectrum

    def _spectrum(self, points: Sequence[Scalar]) -> list[Scalar]:
        """Takes one step of Cooley and Tukey's recursion, which ends at primes."""
        count = len(points)
        if count == 2:
            return [points[0] + points[1], points[0] - points[1]]
        factor = next((n for n in (4, *range(2, count)) if n < count and count % n == 0), None)
        if factor is None:
            return self._odd_transform(points)
        spectra = [self.transform(points[t::factor]) for t in range(factor)]
        merged = [
            self.transform([self._turned(z, t * k, count) for t, z in enumerate(terms)])
            for k, terms in enumerate(zip(*spectra, strict=True))
        ]
        return [z for terms in zip(*merged, strict=True) for z in terms]

    def _odd_transform(self, points: Sequence[Scalar]) -> list[Scalar]:
        """Points t and -t share a cosine and a sine, and so do terms k and -k."""
        count, steps = len(points), range(1, len(points) // 2 + 1)
        sums = [points[t] + points[-t] for t in steps]
        differences = [points[t] - points[-t] for t in steps]
        spectrum = [reduce(add, sums, points[0])] * count
        for k in steps:
            roots = roots_of_unity(-k * np.array(steps), count).tolist()
            even, odd = points[0], times(differences[0], roots[0].imag)
            for z, root in zip(sums, roots, strict=True):
                even = self.scaled_add(z, root.real, even)
            for z, root in zip(differences[1:], roots[1:], strict=True):
                odd = self.scaled_add(z, root.imag, odd)
            spectrum[k], spectrum[-k] = mirrored_terms(even, odd)
        return spectrum

    def _turned(self, z: Scalar, turns: int, whole: int) -> Scalar:
        """Returns z * exp(-2 pi i turns / whole). A quarter turn needs no arithmetic."""
        if 4 * turns % whole:
            [root] = roots_of_unity(np.array([-turns]), whole).tolist()
            return self.product(z, root.real, root.imag)
        for _ in range(4 * turns // whole % 4):
            z = over_i(z)
        return z

    def product(self, z: Scalar, real: Operand, imag: Operand) -> Scalar:
        """Returns z * (real + i imag)."""
        return self.scaled_add(z, real, complex_of(z.imag * -imag, z.real * imag))

    def scaled_add(self, z: Scalar, factor: Operand, total: Scalar) -> Scalar:
        """Returns z * factor + total, for a real factor."""
        if not self.has_fma:
            return times(z, factor) + total
        return complex_of(fma(z.real, factor, total.real), fma(z.imag, factor, total.imag))


def mirrored_terms(even: Scalar, odd: Scalar) -> tuple[Scalar, Scalar]:
    """Returns even + i odd and even - i odd, which are terms k and -k of a spectrum."""
    return (
        complex_of(even.real - odd.imag, even.imag + odd.real),
        complex_of(even.real + odd.imag, even.imag - odd.real),
    )
