"""This module slices, concatenates and pads."""

from collections.abc import Sequence

from refc.dialects.core.types import I64
from refc.frontends.arrays.core import Array, Operand, asarray, make
from refc.frontends.arrays.sizes import Size, Sizes, is_static, max_size, replaced, size_tensor


def strided_slice(x: Array, starts: Sizes, shape: Sizes, steps: Sizes | None = None) -> Array:
    """Computes result[i] = x[start + i * step]. Each start is clamped so that the slice fits."""
    steps = steps or [1] * x.rank
    if tuple(shape) == x.shape:
        return x
    spans = list(map(dilated_size, shape, steps))
    if is_fixed := is_static(*x.shape, *starts, *shape, *steps):
        rows = zip(starts, x.shape, spans, strict=True)
        starts = [max(min(start, size - span), 0) for start, size, span in rows]
    limits = [start + span for start, span in zip(starts, spans, strict=True)]
    ranges = {"start_indices": starts, "limit_indices": limits, "strides": steps}
    if is_fixed:
        return make("slice", shape, x.dtype, operand=x.value, **ranges)
    operands = {name: size_tensor(sizes) for name, sizes in ranges.items()}
    return make("real_dynamic_slice", shape, x.dtype, operand=x.value, **operands)


def dilated_size(size: Size, step: Size) -> Size:
    """Returns the extent of `size` elements that lie `step` apart."""
    return size if step == 1 else max_size((size - 1) * step + 1, 0)


def narrow(x: Array, axis: int, start: Size, length: Size, step: Size = 1) -> Array:
    """Slices along one axis."""
    starts, steps = replaced([0] * x.rank, axis, start), replaced([1] * x.rank, axis, step)
    return strided_slice(x, starts, replaced(x.shape, axis, length), steps)


def select(x: Array, axis: int, position: Size) -> Array:
    """Returns the slice at one position of `axis`, without that axis."""
    return narrow(x, axis, position, 1).squeeze(axis)


def unstack(x: Array, axis: int) -> list[Array]:
    return [select(x, axis, n) for n in range(x.shape[axis])]


def update_slice(x: Array, part: Array, starts: Sizes) -> Array:
    """Computes result[start + i] = part[i]. Each start is clamped so that the part fits."""
    corner = [asarray(start, I64).value for start in starts]
    operands = {"operand": x.value, "update": part.value, "start_indices": corner}
    return make("dynamic_update_slice", x.shape, x.dtype, **operands)


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    parts = [x for x in parts if x.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape = replaced(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    inputs = [x.value for x in parts]
    return make("concatenate", shape, parts[0].dtype, inputs=inputs, dimension=axis % len(shape))


def stack(parts: Sequence[Array], axis: int) -> Array:
    return concatenate([x.unsqueeze(axis) for x in parts], axis)


def flip(x: Array, axes: Sequence[int]) -> Array:
    dimensions = [d % x.rank for d in axes] if x.rank else []
    return make("reverse", x.shape, x.dtype, operand=x.value, dimensions=dimensions)


def pad(x: Array, low: Sizes, high: Sizes, fill: Operand = 0) -> Array:
    """Pads the last axes with `fill`. A negative padding removes elements."""
    low, high = ([*[0] * (x.rank - len(sizes)), *sizes] for sizes in (low, high))
    if all(n == 0 for n in (*low, *high)):
        return x
    shape = [before + size + after for before, size, after in zip(low, x.shape, high, strict=True)]
    operands = {"operand": x.value, "padding_value": asarray(fill, x.dtype).value}
    gaps: Sizes = [0] * x.rank
    amounts = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": gaps}
    if is_static(*low, *high):
        return make("pad", shape, x.dtype, **operands, **amounts)
    operands |= {name: size_tensor(sizes) for name, sizes in amounts.items()}
    return make("dynamic_pad", shape, x.dtype, **operands)


def resize(x: Array, shape: Sizes, fill: Operand = 0) -> Array:
    """Slices or pads `x` at the high end of each axis, so that it has `shape`."""
    high = [new - old for new, old in zip(shape, x.shape, strict=True)]
    return pad(x, [], high, fill).with_shape(shape)
