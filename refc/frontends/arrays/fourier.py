"""This module computes Fourier transforms along one axis.

`stablehlo.fft` needs a static length. For a symbolic length, the transform is written out as
Bluestein's algorithm over Stockham's.
"""

import math

from refc.dialects.core.types import I64, ElementType, complex_type
from refc.frontends.arrays.control import while_loop
from refc.frontends.arrays.core import Array, asarray, complex_of, iota, make, where
from refc.frontends.arrays.functions import conj, cos, minimum, sin
from refc.frontends.arrays.indexing import take
from refc.frontends.arrays.movement import narrow, resize
from refc.frontends.arrays.sizes import Size, Symbolic, next_power_of_two, replaced


def fft(x: Array, axis: int, kind: str = "FFT", length: Size | None = None) -> Array:
    """Transforms along `axis`. `kind` is FFT, IFFT, RFFT or IRFFT, which mean what NumPy's do.

    IRFFT needs the `length` of its result.
    """
    rows = x.move(axis, -1)
    length = rows.shape[-1] if length is None else length
    shape = replaced(rows.shape, -1, length // 2 + 1 if kind == "RFFT" else length)
    dtype = x.dtype.part if kind == "IRFFT" else complex_type(x.dtype.part)
    if isinstance(length, Symbolic):
        whole = _full_spectrum(rows, length) if kind == "IRFFT" else rows.to(dtype)
        is_inverse = kind in ("IFFT", "IRFFT")
        whole = conj(_bluestein(conj(whole))) / length if is_inverse else _bluestein(whole)
        return narrow(whole, -1, 0, shape[-1]).to(dtype).move(-1, axis)
    fields = {"operand": rows.value, "fft_type": kind, "fft_length": [length]}
    return make("fft", shape, dtype, **fields).move(-1, axis)


def _full_spectrum(half: Array, length: Size) -> Array:
    """Completes the spectrum of a real signal from its first half, by Hermitian symmetry."""
    k = iota([length])
    terms = take(half, minimum(k, length - k), -1)
    return where(k > length // 2, conj(terms), terms)


def _twiddle(steps: Array, half_turn: Array | Size, dtype: ElementType) -> Array:
    """Returns exp(-i pi steps / half_turn). Whole turns are removed first, in exact integers."""
    divisor = asarray(half_turn, I64)
    angle = (steps % (2 * divisor)).to(dtype.part) / divisor.to(dtype.part) * -math.pi
    return complex_of(cos(angle), sin(angle))


def _stockham(x: Array) -> Array:
    """Transforms a power-of-two length. Each pass joins pairs of transforms of `span` elements."""
    length = x.shape[-1]

    def join(span: Array, y: Array) -> list[Array]:
        k = iota([length])
        even = k / (2 * span) * span + k % span
        odd = take(y, even + length // 2, -1)
        return [2 * span, take(y, even, -1) + _twiddle(k, span, x.dtype) * odd]

    return while_loop(lambda span, _: span < length, join, [asarray(1, I64), x])[1]


def _bluestein(x: Array) -> Array:
    """Transforms any length as a convolution, since jk = (j^2 + k^2 - (j - k)^2) / 2."""
    length = x.shape[-1]
    padded = next_power_of_two(2 * length - 1)
    k, distance = iota([length]), minimum(iota([padded]), padded - iota([padded]))
    chirp = _twiddle(k * k, length, x.dtype)
    kernel = where(distance < length, conj(_twiddle(distance * distance, length, x.dtype)), 0)
    signal = resize(x * chirp, replaced(x.shape, -1, padded))
    product = _stockham(signal) * _stockham(kernel)
    return narrow(conj(_stockham(conj(product))), -1, 0, length) * chirp / padded
