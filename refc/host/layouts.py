"""Makes a weight from the array that is stored, by views, conversions and packing.

The compiler applies a layout to a constant, and the runtime to a parameter as it loads.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.elements import DTYPES, NAMES, Array, kind_of, rounded

ALIGNMENT = 64
_COLUMNS_AT_A_TIME = 64  # A transposing copy of this many stays in the cache.


class View(NamedTuple):
    """A strided view of the elements of an array in row-major order. No stride is negative."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def fits(self, count: int) -> bool:
        """Returns whether the view stays within `count` elements."""
        loops = list(zip(self.sizes, self.strides, strict=True))
        last = self.offset + sum((size - 1) * stride for size, stride in loops)
        is_forward = all(size > 0 and stride >= 0 for size, stride in loops)
        return is_forward and 0 <= self.offset <= last < count

    def of(self, array: Array) -> Array:
        memory, size = np.ascontiguousarray(array).reshape(-1).view(np.uint8), array.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.sizes, array.dtype, memory.data, self.offset * size, strides)

    def merged(self) -> "View":
        """Returns a view of the same elements with the fewest dimensions."""
        sizes, strides = list[int](), list[int]()
        for size, stride in zip(self.sizes, self.strides, strict=True):
            if sizes and strides[-1] == size * stride:
                sizes[-1], strides[-1] = sizes[-1] * size, stride
            elif size > 1:
                sizes.append(size)
                strides.append(stride)
        return View(tuple(sizes), tuple(strides), self.offset)

    def through(self, inner: "View") -> "View | None":
        """Composes this view with `inner`, or returns None if an index of `inner` would carry."""
        inner = inner.merged()
        strides = [n if size > 1 else 0 for size, n in zip(self.sizes, self.strides, strict=True)]
        if not inner.sizes:
            return View(self.sizes, tuple(strides), inner.offset)
        indices = np.array(np.unravel_index([*strides, self.offset], inner.sizes))
        last = indices @ [*(size - 1 for size in self.sizes), 1]
        if (last >= inner.sizes).any():
            return None
        *strides, offset = (inner.strides @ indices).tolist()
        return View(self.sizes, tuple(strides), inner.offset + offset)


class Layout(NamedTuple):
    """The views apply in turn, and so do the conversions. Packing comes last."""

    views: tuple[View, ...] = ()
    conversions: tuple[str, ...] = ()  # These are the names of element types.
    panel_width: int = 0  # If set, the last dimension is cut into panels, padded with zeros.
    is_demoted: bool = False  # If set, `narrowed` makes the first conversion.

    @staticmethod
    def of(described: Mapping[str, Any]) -> "Layout":
        """Inverts `_asdict`, after a trip through JSON."""
        views = (View(tuple(sizes), tuple(steps), at) for sizes, steps, at in described["views"])
        conversions = tuple(described["conversions"])
        return Layout(tuple(views), conversions, described["panel_width"], described["is_demoted"])

    def viewed(self, view: View) -> "Layout":
        if self.views and (composed := view.through(self.views[-1])):
            return self._replace(views=(*self.views[:-1], composed))
        return self._replace(views=(*self.views, view))

    def converted(self, element: str) -> "Layout":
        return self._replace(conversions=(*self.conversions, element))

    def result_count(self, stored_count: int) -> int | None:
        """Returns the number of elements that it gives, or None if it reads out of bounds."""
        count = stored_count
        for view in self.views:
            if not view.fits(count):
                return None
            count = math.prod(view.sizes)
        if not self.panel_width:
            return count
        columns = self.views[-1].sizes[-1]
        return count // columns * (columns + -columns % self.panel_width)

    def apply(self, array: Array, room: Array | None = None) -> Array:
        """Returns a contiguous array, which shares the memory of `array` if nothing has to move.

        Panels are made in the bytes of `room`, if that is given.
        """
        for view in self.views:
            array = view.of(array)
        for position, element in enumerate(self.conversions):
            convert = narrowed if self.is_demoted and position == 0 else _converted
            array = convert(array, DTYPES[element])
        if self.panel_width:
            return _packed(array, self.panel_width, room)
        return array if array.flags.c_contiguous else _copied(array)


def aligned_empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def _converted(floats: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        return rounded(floats, dtype) if floats.itemsize == 8 else floats.astype(dtype)


def narrowed(values: Array, dtype: np.dtype[Any]) -> Array:
    """Converts from 64 bits to 32, or raises `OverflowError`.

    The least and the greatest value of a type stay so, since they start reductions.
    """
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    is_integer = kind_of(dtype) in "iu"
    limits: Any = np.iinfo if is_integer else np.finfo
    is_lost = narrow != values if is_integer else np.isinf(narrow) & np.isfinite(values)
    for end in ("min", "max"):
        is_end = values == getattr(limits(values.dtype), end)
        narrow[is_end] = getattr(limits(dtype), end)
        is_lost = is_lost & ~is_end
    if is_lost.any():
        raise OverflowError(f"holds {values[is_lost][0]}, which does not fit in {NAMES[dtype]}")
    return narrow


def _copied(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    step = _COLUMNS_AT_A_TIME if array.size > _COLUMNS_AT_A_TIME * array.shape[-1] else array.size
    for start in range(0, array.shape[-1], step):
        copy[..., start : start + step] = array[..., start : start + step]
    return copy


def _packed(array: Array, width: int, room: Array | None) -> Array:
    *depth, columns = array.shape
    shape = -(-columns // width), *depth, width
    panels = (
        aligned_empty(shape, array.dtype)
        if room is None
        else np.ndarray(shape, array.dtype, room.data)
    )
    panels[-1] = 0
    for panel, start in zip(panels, range(0, columns, width), strict=True):
        panel[..., : columns - start] = array[..., start : start + width]
    return panels


class Recipe(bytes):
    """A blob that stands for a weight: JSON that names a parameter, its type and a layout."""
