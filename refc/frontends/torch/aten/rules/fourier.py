"""Lowers Fourier transforms, one dimension at a time."""

from collections.abc import Sequence

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, Sizes
from refc.frontends.torch.aten.registry import Call, rule


def _scaled(x: Array, lengths: Sizes, normalization: int, forward: bool) -> Array:
    """Divides by 1, sqrt(n) or n for `normalization` 0, 1 or 2. An inverse has divided by n."""
    exponent = (0 if forward else 1) - normalization / 2
    if exponent == 0:
        return x
    factor = xp.asarray(xp.count(lengths), x.dtype.part) ** exponent
    return xp.complex_of(x.real * factor, x.imag * factor) if x.dtype.is_complex else x * factor


def _along(x: Array, dims: Sequence[int], kind: str) -> Array:
    for d in dims:
        x = xp.fft(x, d, kind)
    return x


@rule("_fft_c2c")
def complex_to_complex(x: Array, dims: Sequence[int], normalization: int, forward: bool) -> Array:
    spectrum = _along(x, dims, "FFT" if forward else "IFFT")
    return _scaled(spectrum, [x.shape[d] for d in dims], normalization, forward)


@rule("_fft_r2c")
def real_to_complex(
    call: Call, x: Array, dims: Sequence[int], normalization: int, halved: bool
) -> Array:
    first = xp.fft(x, dims[-1], "RFFT") if halved else xp.fft(x.to(call.dtype), dims[-1])
    return _scaled(_along(first, dims[:-1], "FFT"), [x.shape[d] for d in dims], normalization, True)


@rule("_fft_c2r")
def complex_to_real(
    call: Call, x: Array, dims: Sequence[int], normalization: int, length: Size
) -> Array:
    half = xp.resize(x, xp.replaced(x.shape, dims[-1], length // 2 + 1))
    signal = xp.fft(_along(half, dims[:-1], "IFFT"), dims[-1], "IRFFT", length)
    return _scaled(signal, [call.shape[d] for d in dims], normalization, False)


@rule("fft_rfftfreq")
def rfftfreq(call: Call, n: Size, spacing: float) -> Array:
    return xp.iota(call.shape, 0, call.working) / n / xp.asarray(spacing, call.working)


@rule("fft_fftfreq")
def fftfreq(call: Call, n: Size, spacing: float) -> Array:
    steps = (xp.iota([n]) + n // 2) % n - n // 2
    return steps.to(call.working) / n / xp.asarray(spacing, call.working)
