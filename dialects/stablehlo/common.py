"""What the constraints and meanings of several StableHLO ops share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.ir import Block

from refc.dialects.core.allowance import spend
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.constraints import same_element, shape_of
from refc.dialects.core.op import Op, Terminator, Value, last_op
from refc.dialects.core.quantized import baseline, expressed, stored
from refc.dialects.core.types import (
    BOOL,
    ElementType,
    Shape,
    TensorType,
    compatible,
    element_of,
    tensor_type,
    type_of,
)
from refc.dialects.stablehlo.attributes import Dims, Padding
from refc.elements import Array, raw


class Return(Terminator):
    name = "stablehlo.return"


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


def same_shape(*values: Value) -> bool:
    shapes, bounds = list(map(shape_of, values)), (type_of(value).bounds for value in values)
    return compatible(*shapes) and all(
        at_most(s, bound) for bound in bounds if bound for s in shapes
    )


def same_type(*values: Value) -> bool:
    return same_element(*values) and same_shape(*values)


def same_baseline(*values: Value) -> bool:
    """Whether the element types are equal but for a scale and a zero point."""
    return len({baseline(element_of(value)) for value in values}) == 1


def same_baseline_type(*values: Value) -> bool:
    return same_baseline(*values) and same_shape(*values)


def at_most(sizes: Iterable[int | None], limits: Iterable[int | None]) -> bool:
    pairs = zip(sizes, limits, strict=True)
    return all(a is None or (a >= 0 and (b is None or a <= b)) for a, b in pairs)


def scalar_types(elements: Iterable[ElementType]) -> tuple[TensorType, ...]:
    return tuple(tensor_type((), element) for element in elements)


def known_integers(value: Value) -> Shape:
    """The elements of a small integer tensor if a constant defines it, and else None for each."""
    op = value.owner
    if isinstance(op, Op) and op.name.endswith(".constant"):
        literal = op.properties.get("value")
        if isinstance(literal, DenseAttr):
            return tuple(map(int, literal.array.flat))
    return (None,) * (type_of(value).count or 0)


def holds_integers(value: Value, *shape: int) -> bool:
    return element_of(value).is_integer and shape_of(value) == shape


def is_promotable(narrow: ElementType, wide: ElementType) -> bool:
    kinds = {element.kind.replace("u", "i") for element in (narrow, wide)}
    if kinds == {"q"} and expressed(narrow) is not expressed(wide):
        return False
    return len(kinds) == 1 and stored(narrow).bits <= stored(wide).bits


def combiner_fault(
    body: Block, op: Op, inputs: Sequence[Value], shapes: Sequence[Shape] = ()
) -> str | None:
    """What is not so of `body`, if it does not merge two sets of elements into the results'."""
    count, gives = len(inputs), last_op(body).operand_types
    tensors = [type for type in gives if isinstance(type, TensorType)]
    if len(body.args) != 2 * count:
        return f"the body takes {2 * count} arguments"
    if not len(tensors) == len(gives) == count:
        return "the body gives one tensor for each input"
    if body.arg_types != gives * 2:
        return "the body takes two of each type that it gives"
    if not all(map(compatible, (type.shape for type in tensors), shapes or [()] * count)):
        return "the body works on scalars"
    if not all(map(is_promotable, map(element_of, inputs), (type.element for type in tensors))):
        return "the body's element types are those of the inputs, or wider ones of their kind"
    if [type.element for type in tensors] != list(map(element_of, op.results)):
        return "the results have the body's element types"
    return None


def is_comparator(body: Block, inputs: Sequence[Value]) -> bool:
    """Whether it takes two elements of each input, and gives an i1."""
    takes = scalar_types(element_of(value) for value in inputs for _ in range(2))
    return body.arg_types == takes and last_op(body).operand_types == scalar_types([BOOL])


def as_shape(sizes: Array) -> Dims:
    """The value of a shape operand."""
    if sizes.min(initial=0) < 0:
        raise ValueError(f"the shape {sizes} has a negative size")
    return tuple(map(int, sizes))


def padded_size(size: int, low: int, high: int, interior: int) -> int:
    return low + size + max(size - 1, 0) * interior + high


def padded(x: Array, value: Any, low: Dims, high: Dims, interior: Dims) -> Array:
    """`stablehlo.pad`, but empty where a negative padding takes more than there is."""
    if not any((*low, *high, *interior)):
        return x
    shape, placed, kept = [], [], []
    for size, before, after, gap in zip(x.shape, low, high, interior, strict=True):
        total, step = max(padded_size(size, before, after, gap), 0), gap + 1
        first = max(-(before // step), 0)  # the elements that a negative padding leaves
        count = max(min(size, (total - 1 - before) // step + 1) - first, 0)
        start = before + first * step
        shape.append(total)
        kept.append(slice(first, first + count))
        placed.append(slice(start, start + count * step, step))
    spend(math.prod(shape) * x.itemsize)
    result = np.full(shape, value, x.dtype)
    result[tuple(placed)] = x[tuple(kept)]
    return result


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
    spend(math.prod((*counts, *extents)) * x.itemsize)  # those who read the view copy it
    low, high = tuple(w.low for w in windows), tuple(w.high for w in windows)
    x = padded(x, fill, low, high, tuple(w.base_dilation - 1 for w in windows))
    # A jump past the end is never taken, and might not fit in 64 bits.
    axes = list(zip(x.strides, x.shape, windows, strict=True))
    between = [step * min(w.stride, size) for step, size, w in axes]
    inside = [step * min(w.dilation, size) for step, size, w in axes]
    return as_strided(raw(x), (*counts, *extents), between + inside).view(x.dtype)
