"""Lowers convolutions, both plain and transposed, and their gradients."""

from collections.abc import Sequence
from typing import Any

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Window
from refc.frontends.torch.aten.registry import Call, each, rule


def _geometry(weight: Array, settings: Sequence[Any]) -> tuple[list[Window], bool, int]:
    """Reads the arguments that both ops share. Returns the windows, `transposed` and `groups`."""
    stride, padding, dilation, transposed, _output_padding, groups = settings[:6]
    taps = weight.shape[2:]
    steps = (each(sizes, len(taps)) for sizes in (stride, padding, padding, dilation))
    return list(map(Window, taps, *steps)), transposed, groups


@rule("convolution", "_convolution")
def convolution(call: Call, x: Array, weight: Array, bias: Array | None, *settings: Any) -> Array:
    windows, transposed, groups = _geometry(weight, settings)
    if transposed:
        result = xp.convolve_transposed(x, weight, windows, call.shape[2:], groups)
    else:
        result = xp.convolve(x, weight, windows, groups)
    return result if bias is None else result + bias.to(result.dtype).broadcast(result.shape, [1])


def _weight_gradient(x: Array, gradient: Array, windows: Sequence[Window], groups: int) -> Array:
    """Computes the weight's gradient: `gradient` slides over the input, summing over the batch."""
    rows = zip(windows, gradient.shape[2:], x.shape[2:], strict=True)
    taps = [
        Window(n, w.dilation, w.low, 0, w.stride).with_count(w.size, size) for w, n, size in rows
    ]
    return xp.convolve(x.swap(0, 1), gradient.swap(0, 1), taps, batch_groups=groups).swap(0, 1)


@rule("convolution_backward")
def convolution_backward(
    gradient: Array, x: Array, weight: Array, _bias_shape: Any, *settings: Any
) -> list[Array]:
    windows, transposed, groups = _geometry(weight, settings)
    if transposed:
        exact = list(map(Window.with_count, windows, x.shape[2:], gradient.shape[2:]))
        d_x = xp.convolve(gradient, weight, exact, groups)
        d_weight = _weight_gradient(gradient, x, windows, groups)
    else:
        d_x = xp.convolve_transposed(gradient, weight, windows, x.shape[2:], groups)
        d_weight = _weight_gradient(x, gradient, windows, groups)
    d_bias = xp.total(gradient.widened(), [0, *range(2, x.rank)])
    return [d_x, d_weight, d_bias]
