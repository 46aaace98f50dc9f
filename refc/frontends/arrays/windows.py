"""This module defines pooling and convolution, whose windows slide along the last axes."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from refc.dialects.core.types import ElementType
from refc.dialects.stablehlo.attributes import ConvLayout
from refc.frontends.arrays.control import make_all, on_scalars
from refc.frontends.arrays.core import Array, asarray, iota, make, working_type
from refc.frontends.arrays.movement import dilated_size, flip, pad, resize
from refc.frontends.arrays.reductions import Combiner
from refc.frontends.arrays.sizes import Size, Sizes, count, is_static, max_size, size_tensor, static


class Window(NamedTuple):
    """Describes a window along one axis. The input is dilated by `base_dilation`, then padded."""

    size: Size = 1
    stride: Size = 1
    low: Size = 0
    high: Size = 0
    dilation: Size = 1
    base_dilation: Size = 1

    @property
    def span(self) -> Size:
        return dilated_size(self.size, self.dilation)

    def positions(self, length: Size) -> Size:
        """Returns how many windows fit in an input of this length."""
        extent = self.low + dilated_size(length, self.base_dilation) + self.high
        return max_size(extent - self.span + self.stride, 0) // self.stride

    def taps(self, length: Size) -> Array:
        """Returns a row of positions for each window. Those in the padding are out of range."""
        shape = self.positions(length), self.size
        return iota(shape, 0) * self.stride + iota(shape, 1) * self.dilation - self.low

    def with_count(self, count: Size, length: Size) -> "Window":
        """Returns this window with the high padding for which exactly `count` windows fit."""
        if self.positions(length) == count:
            return self
        extent = (count - 1) * self.stride + self.span
        return self._replace(high=extent - self.low - dilated_size(length, self.base_dilation))

    def transposed(self, count: Size, length: Size) -> "Window":
        """Returns the window that maps `count` outputs of this one back to its `length` inputs."""
        back = Window(self.size, 1, self.span - 1 - self.low, 0, self.dilation, self.stride)
        return back.with_count(length, count)


def pool(how: Combiner, x: Array, windows: Sequence[Window]) -> Array:
    """Reduces each window. The padding holds the combiner's identity."""
    windows = [Window()] * (x.rank - len(windows)) + list(windows)
    sizes, strides, lows, highs, dilations, base_dilations = zip(*windows, strict=True)
    types = [(tuple(map(Window.positions, windows, x.shape)), x.dtype)]
    start, body = asarray(how.identity(x.dtype), x.dtype), on_scalars(how.combine, [x, x])
    padding = tuple(zip(lows, highs, strict=True))
    if is_static(*(n for window in windows for n in window)):
        return make_all(
            "reduce_window",
            types,
            inputs=[x.value],
            init_values=[start.value],
            window_dimensions=sizes,
            window_strides=strides,
            base_dilations=base_dilations,
            window_dilations=dilations,
            padding=padding,
            body=body,
        )[0]
    steps = map(size_tensor, (sizes, strides, base_dilations, dilations))
    inputs = [x.value, start.value, *steps, size_tensor(sum(padding, ()), x.rank, 2)]
    target = "stablehlo.dynamic_reduce_window"
    return make_all("custom_call", types, inputs=inputs, call_target_name=target, more=[body])[0]


def convolve(
    x: Array,
    weight: Array,
    windows: Sequence[Window],
    groups: int = 1,
    batch_groups: int = 1,
    dtype: ElementType | None = None,
) -> Array:
    """Computes the cross-correlation of [batch, channel, ...] with [filter, channel, ...].

    Narrow floats give f32 results, which the caller rounds.
    """
    lengths = map(Window.positions, windows, x.shape[2:])
    shape = x.shape[0] // batch_groups, weight.shape[0], *lengths
    dtype = dtype or working_type(x.dtype)
    order, padding = tuple(range(x.rank)), tuple((w.low, w.high) for w in windows)
    fields: dict[str, Any] = {
        "lhs": x.value,
        "rhs": weight.value,
        "dimension_numbers": ConvLayout(order, order, order),
        "window_strides": [static(w.stride) for w in windows],
        "lhs_dilation": [static(w.base_dilation) for w in windows],
        "rhs_dilation": [static(w.dilation) for w in windows],
        "feature_group_count": static(groups),
        "batch_group_count": static(batch_groups),
    }
    if is_static(*(edges := sum(padding, ()))):
        return make("convolution", shape, dtype, **fields, padding=padding)
    return make("dynamic_conv", shape, dtype, **fields, padding=size_tensor(edges, len(windows), 2))


def convolve_transposed(
    x: Array, weight: Array, windows: Sequence[Window], lengths: Sizes, groups: int = 1
) -> Array:
    """Computes the transpose of `convolve` with this weight, for an input with these `lengths`."""
    filters, depth, *taps = weight.shape
    strides = [w.stride for w in windows]
    is_plain = groups == 1 and all(w.dilation == 1 for w in windows)
    if is_plain and is_static(*taps, *strides) and count(strides) != 1:
        return _by_phases(x, weight, windows, lengths)
    grouped = weight.reshape([groups, filters // groups, depth, *taps]).swap(1, 2)
    swapped = grouped.reshape([groups * depth, filters // groups, *taps])
    back = list(map(Window.transposed, windows, x.shape[2:], lengths))
    return convolve(x, flip(swapped, range(2, x.rank)), back, groups)


def _by_phases(x: Array, weight: Array, windows: Sequence[Window], lengths: Sizes) -> Array:
    """Transposes a strided convolution without multiplying the zeros of a dilated input.

    Along an axis, result[n * stride + phase] is the sum of x[n - j] * weight[j * stride + phase].
    So each phase is a plain convolution, and the phases become filters that are then interleaved.
    """
    (filters, depth), rank = weight.shape[:2], len(windows)
    strides = [w.stride for w in windows]
    taps = [(w.size + w.stride - 1) // w.stride for w in windows]
    whole = resize(weight, [filters, depth, *map(count, zip(taps, strides, strict=True))])
    split = whole.reshape([filters, depth, *chain(*zip(taps, strides, strict=True))])
    phases = split.permute([*range(3, split.rank, 2), 1, 0, *range(2, split.rank, 2)])
    kernels = flip(phases.reshape([depth * count(strides), filters, *taps]), range(2, x.rank))
    y = convolve(x, kernels, [Window(n, 1, n - 1, n - 1) for n in taps])
    batch, _, *steps = y.shape
    axes = chain(*((2 + rank + d, 1 + d) for d in range(rank)))
    y = y.reshape([batch, *strides, depth, *steps]).permute([0, 1 + rank, *axes])
    y = y.reshape([batch, depth, *map(count, zip(steps, strides, strict=True))])
    high = [w.low + kept - n for w, kept, n in zip(windows, lengths, y.shape[2:], strict=True)]
    return pad(y, [-w.low for w in windows], high).with_shape([batch, depth, *lengths])
