"""This module has the step that lets a real Fourier transform be a complex one of half the length.

The real signal x of n points is read as z[j] = x[2j] + i x[2j + 1]. Terms k and n/2 - k of the
spectrum of x then follow from the same two terms of the spectrum of z, and the other way round.
"""

from refc.dialects.scalar.expression import Scalar
from refc.dialects.scalar.formulas.complex_arithmetic import conj, over_i, times


def unpacked(low: Scalar, high: Scalar, root: Scalar) -> list[Scalar]:
    """Returns two terms of the spectrum of x from those of z. `root` is exp(-2 pi i k / n)."""
    return [times(z, 0.5) for z in _recombined(low, high, over_i(root))]


def packed(low: Scalar, high: Scalar, root: Scalar) -> list[Scalar]:
    """Undoes `unpacked`, and doubles, as an inverse transform that does not divide must."""
    return _recombined(low, high, conj(over_i(root)))


def _recombined(low: Scalar, high: Scalar, factor: Scalar) -> list[Scalar]:
    even, odd = low + conj(high), (low - conj(high)) * factor
    return [even + odd, conj(even - odd)]
