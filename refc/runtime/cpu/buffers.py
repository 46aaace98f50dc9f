"""Aligned memory for native code."""

import ctypes
import math
import weakref
from typing import Any

import numpy as np

from refc.elements import Array
from refc.runtime.locks import ForkSafeLock
from refc.runtime.memory_cache import MemoryCache

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20  # NumPy asks the system for huge pages from twice this size up.


class Buffer:
    """A buffer of `huge_from` bytes or more lies on huge pages."""

    def __init__(self, size: int, huge_from: int = _HUGE_PAGE) -> None:
        if size > 2**60:
            raise MemoryError(f"{size} bytes are too many")
        alignment = _HUGE_PAGE if size >= huge_from else _CACHE_LINE
        raw = np.empty(max(size, alignment) + alignment, np.uint8)
        skipped = -raw.ctypes.data % alignment
        self.size, self.address = size, raw.ctypes.data + skipped
        self.footprint = size + -size % alignment
        # NumPy's views would have `raw` as their base. Behind ctypes, their base is the lent array.
        self._bytes: Any = (ctypes.c_char * size).from_buffer(raw.data, skipped)
        self._lent: weakref.ref[Array] | None = None

    @property
    def is_free(self) -> bool:
        return self._lent is None or self._lent() is None

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Returns an array of its bytes. It is free again once that and its views are gone."""
        array: Array = np.ndarray(shape, dtype, self._bytes)
        self._lent = weakref.ref(array)
        return array


def array_at(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Returns a view of memory that something else owns."""
    contents: Any = ctypes.c_char * (math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, contents.from_address(address))


HOST_CACHE = MemoryCache[Buffer](ForkSafeLock("the memory that functions keep"))
