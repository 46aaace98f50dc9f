"""Lowers pooling over windows and over whole images."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, Window
from refc.frontends.onnx.folding import sizes_of
from refc.frontends.onnx.registry import Node, rule
from refc.frontends.onnx.rules.convolution import windows_of


def _windows(
    x: Array, kernel_shape: Sequence[int], ceil_mode: int = 0, **window: Any
) -> tuple[list[Window], list[Window]]:
    """Returns the windows as they are padded, and then with what `ceil_mode` adds at the end."""

    def rounded_up(w: Window, length: Size) -> Window:
        count = w._replace(high=w.high + w.stride - 1).positions(length)
        # No window may start in the padding at the end.
        most = (length + w.low + w.stride - 1) // w.stride
        return w.with_count(xp.min_size(count, most), length)

    padded = windows_of(x.shape[2:], kernel_shape, **window)
    is_rounded = ceil_mode and window.get("auto_pad", "NOTSET") in ("NOTSET", "")
    return padded, list(map(rounded_up, padded, x.shape[2:])) if is_rounded else padded


@rule("MaxPool")
def max_pool(node: Node, x: Array, *, storage_order: int = 0, **window: Any) -> list[Array]:
    _, windows = _windows(x, **window)
    y = xp.pool(xp.MAX, x, windows)
    if not node.wants(1):
        return [y]
    index, image = xp.argmax_pool(x, windows), x.shape[2:]
    if storage_order:  # The index within an image is column-major.
        coordinates = enumerate(xp.unravel(index, image))
        index = reduce(operator.add, (at * xp.count(image[:d]) for d, at in coordinates))
    earlier_images = xp.iota(y.shape, 0) * x.shape[1] + xp.iota(y.shape, 1)
    return [y, earlier_images * xp.count(image) + index]


@rule("AveragePool")
def average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Array:
    padded, windows = _windows(x, **window)
    total, divisor = xp.pool(xp.SUM, x.widened(), windows), xp.asarray(1, I64)
    for d, (given, w) in enumerate(zip(padded, windows, strict=True), 2):
        low, high = (given.low, given.high) if count_include_pad else (0, 0)
        if (low, high) == (w.low, w.high):
            divisor *= w.size
        else:
            taps = w.taps(x.shape[d])
            counts = xp.total(((taps >= -low) & (taps < x.shape[d] + high)).to(I64), 1)
            divisor *= counts.reshape([counts.size, *[1] * (x.rank - 1 - d)])
    return (total / divisor.to(total.dtype)).to(x.dtype)


def _norm(x: Array, p: int, total: Callable[[Array], Array]) -> Array:
    def power(y: Array, exponent: float) -> Array:
        return xp.SIMPLE_POWERS[exponent](y) if exponent in xp.SIMPLE_POWERS else y**exponent

    return power(total(power(abs(x.widened()), p)), 1 / p).to(x.dtype)


@rule("LpPool")
def lp_pool(x: Array, *, p: int, **window: Any) -> Array:
    return _norm(x, p, lambda y: xp.pool(xp.SUM, y, _windows(x, **window)[1]))


rule("GlobalMaxPool")(lambda x: xp.amax(x, range(2, x.rank), keep=True))
rule("GlobalAveragePool")(lambda x: xp.mean(x.widened(), range(2, x.rank), keep=True).to(x.dtype))
rule("GlobalLpPool")(lambda x, *, p: _norm(x, p, lambda y: xp.total(y, range(2, x.rank), True)))


@rule("MaxUnpool")
def max_unpool(
    x: Array, indices: Array, output_shape: Array | None, *, kernel_shape: list[int], **window: Any
) -> Array:
    """The indices count through the whole result, as `MaxPool`'s count through its input."""
    pairs = zip(windows_of(x.shape[2:], kernel_shape, **window), x.shape[2:], strict=True)
    least = [*x.shape[:2], *((n - 1) * w.stride + w.size - w.low - w.high for w, n in pairs)]
    shape = least if output_shape is None else sizes_of(output_shape)
    zeros = xp.full([xp.count(shape)], 0, x.dtype)
    return xp.put(zeros, xp.checked_index(indices, zeros.size), 0, x).reshape(shape)
