"""Lowers Fourier transforms and the mel filter bank. A complex number is a last axis of two."""

import numpy as np

from refc.dialects.core.types import F64, complex_type
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, Window
from refc.frontends.onnx.folding import ints_of, sizes_of
from refc.frontends.onnx.operands import scalar
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.tensors import element_type


def _transform(x: Array, axis: int, length: Size | None, inverse: int, onesided: int) -> Array:
    """`axis` counts from the front."""
    parts = xp.unstack(x.widened(), -1)
    z = parts[0] if len(parts) == 1 else xp.complex_of(*parts)
    whole = complex_type(parts[0].dtype)
    if inverse and onesided:
        length = 2 * (z.shape[axis] - 1) if length is None else length
        half = xp.resize(z.to(whole), xp.replaced(z.shape, axis, length // 2 + 1))
        return xp.fft(half, axis, "IRFFT", length).unsqueeze(-1).to(x.dtype)
    z = z if length is None else xp.resize(z, xp.replaced(z.shape, axis, length))
    if onesided and len(parts) == 1:
        y = xp.fft(z, axis, "RFFT")
    else:
        y = xp.fft(z.to(whole), axis, "IFFT" if inverse else "FFT")
        y = xp.narrow(y, axis, 0, z.shape[axis] // 2 + 1) if onesided else y
    return xp.stack([y.real, y.imag], -1).to(x.dtype)


@rule("DFT")
def dft(
    x: Array, length: Array | None, axis: Array | None, *, inverse: int, onesided: int
) -> Array:
    count = None if length is None else sizes_of(length)[0]
    [along] = [-2] if axis is None else ints_of(axis, "axis")
    return _transform(x, along % x.rank, count, inverse, onesided)


@rule("STFT")
def stft(
    signal: Array, step: Array, window: Array | None, length: Array | None, *, onesided: int
) -> Array:
    signal = signal.unsqueeze(-1) if signal.rank == 2 else signal
    usual = signal.shape[1] if window is None else window.shape[0]
    frame = Window(usual if length is None else sizes_of(length)[0], sizes_of(step)[0])
    frames = xp.take(signal.widened(), frame.taps(signal.shape[1]), 1)
    frames = frames if window is None else frames * window.widened().unsqueeze(1)
    real, imag = xp.unstack(_transform(frames, 2, None, 0, onesided), -1)
    # ONNX has no atan2. PyTorch exports a phase as atan(imag / real), plus pi if imag > 0, and so
    # relies on ONNX Runtime's rounding errors: at exactly 0 it gives NaN, or -pi in place of pi.
    imag = xp.where(imag.eq(0), float(np.finfo(imag.dtype.dtype).tiny), imag)
    return xp.stack([real, imag], -1).to(signal.dtype)


@rule("MelWeightMatrix")
def mel_weight_matrix(
    bands: Array, length: Array, rate: Array, lowest: Array, highest: Array, *, output_datatype: int
) -> Array:
    """Each band is a triangle over the bins of a spectrum, and peaks where the next one starts."""
    [count], [points] = sizes_of(bands), sizes_of(length)
    low, high = (xp.log1p(scalar(hertz).to(F64) / 700) for hertz in (lowest, highest))
    hertz = 700 * xp.expm1(low + xp.iota([count + 2], dtype=F64) * (high - low) / (count + 2))
    edges = xp.floor(hertz * (points + 1) / scalar(rate).to(F64))
    start, peak, end = (xp.narrow(edges, 0, n, count) for n in range(3))
    at = xp.iota([points // 2 + 1, count], 0, F64)
    slopes = xp.where(at < peak, (at - start) / (peak - start), (end - at) / (end - peak))
    return xp.where(at.eq(peak), 1, xp.maximum(slopes, 0)).to(element_type(output_datatype))
