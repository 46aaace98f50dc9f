"""Aligned memory for native code."""

import ctypes
import weakref
from typing import Any

import numpy as np

from refc.elements import Array

_ALIGNMENT = 64
_KEPT_RESULTS = 2  # a caller's loop holds one result while the next is computed


class Buffer:
    def __init__(self, size: int) -> None:
        if size > 2**60:
            raise MemoryError(f"{size} bytes are too many")
        raw = np.empty(size + _ALIGNMENT, np.uint8)
        skipped = -raw.ctypes.data % _ALIGNMENT
        self.size, self.address = size, raw.ctypes.data + skipped
        # NumPy's views would lean on `raw` itself. Behind this, they all lean on our one array.
        self._bytes: Any = (ctypes.c_char * size).from_buffer(raw.data, skipped)
        self._lent: weakref.ref[Array] | None = None

    @property
    def is_free(self) -> bool:
        return self._lent is None or self._lent() is None

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array of its bytes. It is free again once that and all views of it are gone."""
        array: Array = np.ndarray(shape, dtype, self._bytes)
        self._lent = weakref.ref(array)
        return array


class ResultBuffers:
    """Memory for one result, reused once the caller drops it, since fresh pages are slow."""

    def __init__(self) -> None:
        self._kept: list[Buffer] = []

    def take(self, size: int) -> Buffer:
        for buffer in self._kept:
            if size <= buffer.size <= 2 * size and buffer.is_free:
                return buffer
        self._kept = [*self._kept[1 - _KEPT_RESULTS :], Buffer(size)]
        return self._kept[-1]
