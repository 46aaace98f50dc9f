"""What the constraints and meanings of several StableHLO ops share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.ir import Block

from refc.dialects.core.op import Op, Terminator, Value, yielded
from refc.dialects.core.types import (
    ElementType,
    Shape,
    TensorType,
    compatible,
    element_of,
    tensor_type,
    type_of,
)
from refc.dialects.stablehlo.attributes import Dims, Padding
from refc.elements import Array


class Return(Terminator):
    name = "stablehlo.return"


def shape_of(value: Value) -> Shape:
    return type_of(value).shape


def rank_of(value: Value) -> int:
    return type_of(value).rank


def is_unique(dims: Sequence[int]) -> bool:
    return len(set(dims)) == len(dims)


def is_sorted(dims: Sequence[int]) -> bool:
    return list(dims) == sorted(dims)


def in_range(dims: Iterable[int], rank: int) -> bool:
    return all(0 <= d < rank for d in dims)


def others(rank: int, *taken: Sequence[int]) -> Dims:
    """The dimensions below `rank` that are in none of `taken`."""
    return tuple(d for d in range(rank) if not any(d in dims for dims in taken))


def pick(items: Sequence[Any] | Mapping[int, Any], dims: Iterable[int]) -> tuple[Any, ...]:
    return tuple(items[d] for d in dims)


def same_element(*values: Value) -> bool:
    return len({element_of(value) for value in values}) <= 1


def same_shape(*values: Value) -> bool:
    return compatible(*map(shape_of, values))


def same_type(*values: Value) -> bool:
    return same_element(*values) and same_shape(*values)


def at_most(sizes: Iterable[int | None], limits: Iterable[int | None]) -> bool:
    pairs = zip(sizes, limits, strict=True)
    return all(a is None or (a >= 0 and (b is None or a <= b)) for a, b in pairs)


def scalar_types(elements: Iterable[ElementType]) -> tuple[TensorType, ...]:
    return tuple(tensor_type((), element) for element in elements)


def is_combiner(body: Block, op: Op, inputs: Sequence[Value]) -> bool:
    """Whether `body` merges two sets of scalars, of the results' types, which `inputs` widen to."""
    elements = [element_of(result) for result in op.results]
    types = scalar_types(elements)
    is_promotable = all(
        narrow.is_float == wide.is_float and narrow.bits <= wide.bits
        for narrow, wide in zip(map(element_of, inputs), elements, strict=True)
    )
    gives = tuple(value.type for value in yielded(body))
    return is_promotable and body.arg_types == types * 2 and gives == types


def padded(x: Array, value: Any, low: Dims, high: Dims, interior: Dims) -> Array:
    """`stablehlo.pad`: grows first, then cuts where a padding is negative."""
    if not any((*low, *high, *interior)):
        return x
    grown, placed, kept = [], [], []
    for size, before, after, gap in zip(x.shape, low, high, interior, strict=True):
        spread, start = size + max(size - 1, 0) * gap, max(before, 0)
        grown.append(start + spread + max(after, 0))
        placed.append(slice(start, start + spread, gap + 1))
        kept.append(slice(start - before, start + spread + after))
        if before + spread + after <= 0:
            kept[-1] = slice(0, 0)
    result = np.full(grown, value, x.dtype)
    result[tuple(placed)] = x
    return result[tuple(kept)]


class Window(NamedTuple):
    """How a window slides along one dimension."""

    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    dilation: int = 1

    @staticmethod
    def each(
        rank: int, strides: Dims, padding: Padding, base_dilations: Dims, dilations: Dims
    ) -> list["Window"]:
        """From an op's properties, any of which may be left out."""
        ones, pads = (1,) * rank, padding or ((0, 0),) * rank
        rows = zip(strides or ones, pads, base_dilations or ones, dilations or ones, strict=True)
        return [Window(stride, *pad, base, dilation) for stride, pad, base, dilation in rows]

    def positions(self, size: int | None, extent: int | None) -> int | None:
        """How many windows of `extent` elements fit in `size`."""
        if size is None or extent is None:
            return None
        room = self.low + max((size - 1) * self.base_dilation + 1, 0) + self.high
        span = max((extent - 1) * self.dilation + 1, 0)
        return 0 if room == 0 or span > room else (room - span) // self.stride + 1


def sliding(x: Array, fill: Any, windows: Sequence[Window], extents: Dims) -> Array:
    """A view with a dimension for each of `x`'s to choose the window, then one to move within."""
    counts = [
        w.positions(size, n) or 0 for w, size, n in zip(windows, x.shape, extents, strict=True)
    ]
    low, high = tuple(w.low for w in windows), tuple(w.high for w in windows)
    x = padded(x, fill, low, high, tuple(w.base_dilation - 1 for w in windows))
    between = [step * w.stride for step, w in zip(x.strides, windows, strict=True)]
    inside = [step * w.dilation for step, w in zip(x.strides, windows, strict=True)]
    return as_strided(x.view(f"u{x.itemsize}"), (*counts, *extents), between + inside).view(x.dtype)
