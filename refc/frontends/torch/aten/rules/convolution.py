"""Lowers convolutions, both plain and transposed, and their gradients."""

from collections.abc import Sequence
from typing import Any

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, Window
from refc.frontends.torch.aten.registry import Call, each, rule

Sizes = Sequence[Size]


def _windows(weight: Array, stride: Sizes, padding: Sizes, dilation: Sizes) -> list[Window]:
    taps = weight.shape[2:]
    steps = (each(sizes, len(taps)) for sizes in (stride, padding, padding, dilation))
    return list(map(Window, taps, *steps))


@rule("convolution", "_convolution")
def convolution(
    call: Call,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    _: Sizes,
    groups: int,
    *_cudnn_options: bool,
) -> Array:
    windows = _windows(weight, stride, padding, dilation)
    if transposed:
        result = xp.convolve_transposed(x, weight, windows, call.shape[2:], call.working, groups)
    else:
        result = xp.convolve(x, weight, windows, call.working, groups)
    return result if bias is None else result + bias.to(result.dtype).broadcast(result.shape, [1])


def _weight_gradient(x: Array, gradient: Array, windows: Sequence[Window], groups: int) -> Array:
    """Computes the weight's gradient: `gradient` slides over the input, summing over the batch."""
    rows = zip(windows, gradient.shape[2:], x.shape[2:], strict=True)
    taps = [
        Window(n, w.dilation, w.low, 0, w.stride).with_count(w.size, size) for w, n, size in rows
    ]
    dtype = xp.working_type(x.dtype)
    return xp.convolve(x.swap(0, 1), gradient.swap(0, 1), taps, dtype, batch_groups=groups).swap(
        0, 1
    )


@rule("convolution_backward")
def convolution_backward(
    gradient: Array,
    x: Array,
    weight: Array,
    _bias_shape: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    _output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> list[Array | None]:
    windows, dtype = _windows(weight, stride, padding, dilation), xp.working_type(x.dtype)
    if transposed:
        exact = list(map(Window.with_count, windows, x.shape[2:], gradient.shape[2:]))
        d_x = xp.convolve(gradient, weight, exact, dtype, groups)
        d_weight = _weight_gradient(gradient, x, windows, groups)
    else:
        d_x = xp.convolve_transposed(gradient, weight, windows, x.shape[2:], dtype, groups)
        d_weight = _weight_gradient(x, gradient, windows, groups)
    d_bias = xp.total(gradient.widened(), [0, *range(2, x.rank)])
    return [d_x, d_weight, d_bias]
