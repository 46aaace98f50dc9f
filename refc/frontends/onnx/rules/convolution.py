"""Lowers convolutions, and reads the attributes that describe a sliding window."""

import operator
from collections.abc import Sequence
from typing import Any

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, Window
from refc.frontends.onnx.folding import simplified, sizes_of
from refc.frontends.onnx.operands import chosen
from refc.frontends.onnx.registry import rule

Ints = Sequence[int] | None


def _split(total: Size, auto_pad: str) -> tuple[Size, Size]:
    """Splits a padding in two. The odd element goes to the end only for SAME_UPPER."""
    half = xp.floor_divide_sizes(total, 2)
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def _is_same(auto_pad: str) -> bool:
    kinds = {"": False, "NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    return chosen("auto_pad", auto_pad, kinds)


def windows_of(
    lengths: Sequence[Size],
    taps: Sequence[Size],
    *,
    auto_pad: str = "NOTSET",
    pads: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    kernel_shape: Ints = None,
) -> list[Window]:
    rank = len(lengths)
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    columns = taps, strides or [1] * rank, pads[:rank], pads[rank:], dilations or [1] * rank
    if any(len(column) != rank for column in (*columns, kernel_shape or taps)):
        raise xp.Unsupported(f"needs a window with the {rank} spatial dimensions of its input")

    def same(w: Window, length: Size) -> Window:
        last_step = 1 if w.stride == 1 else (length + w.stride - 1) % w.stride + 1
        low, high = _split(xp.max_size(w.span - last_step, 0), auto_pad)
        return w._replace(low=low, high=high)

    windows = list(map(Window, *columns))
    return list(map(same, windows, lengths)) if _is_same(auto_pad) else windows


def with_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.to(y.dtype).broadcast(y.shape, [1])


@rule("Conv")
def conv(x: Array, weight: Array, bias: Array | None, *, group: int = 1, **window: Any) -> Array:
    windows = windows_of(x.shape[2:], weight.shape[2:], **window)
    y = xp.convolve(x, weight, windows, group)
    return with_bias(y, bias).to(x.dtype)


@rule("ConvTranspose")
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    group: int,
    auto_pad: str,
    output_padding: Ints,
    output_shape: Ints,
    **window: Any,
) -> Array:
    windows, lengths = windows_of(x.shape[2:], weight.shape[2:], **window), []
    for d, w in enumerate(windows, -len(windows)):
        whole = (x.shape[d] - 1) * w.stride + w.span + (output_padding[d] if output_padding else 0)
        if output_shape or _is_same(auto_pad):
            lengths.append(output_shape[d] if output_shape else x.shape[d] * w.stride)
            excess = xp.max_size(simplified(whole - lengths[-1]), 0)
            windows[d] = w._replace(low=_split(excess, auto_pad)[0])
        else:
            lengths.append(whole - w.low - w.high)
    y = xp.convolve_transposed(x, weight, windows, lengths, group)
    return with_bias(y, bias).to(x.dtype)


@rule("Col2Im")
def col2im(x: Array, image_shape: Array, block_shape: Array, **window: Any) -> Array:
    """Adds each element to the pixel that a convolution's window would have read it from."""
    image, block = sizes_of(image_shape), sizes_of(block_shape)
    rank, channels = len(image), x.shape[1] // xp.count(block)
    taps = [
        w.taps(n).swap() for w, n in zip(windows_of(image, block, **window), image, strict=True)
    ]
    shape = [*block, *(at.shape[1] for at in taps)]
    positions = {2 + d: at.broadcast(shape, [d, rank + d]) for d, at in enumerate(taps)}
    zeros = xp.full([x.shape[0], channels, *image], 0, x.dtype)
    return xp.scatter(zeros, positions, x.reshape([*zeros.shape[:2], *shape]), operator.add, 2)
