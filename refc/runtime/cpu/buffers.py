"""Aligned memory for native code."""

import ctypes
import weakref
from typing import Any

import numpy as np

from refc.elements import Array
from refc.runtime.locks import ForkSafeLock
from refc.runtime.memory_cache import Keeper

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20  # where the system has them, NumPy asks for them from twice this size up


class Buffer:
    """From `huge_from` bytes up, it lies on huge pages."""

    def __init__(self, size: int, huge_from: int = _HUGE_PAGE) -> None:
        if size > 2**60:
            raise MemoryError(f"{size} bytes are too many")
        alignment = _HUGE_PAGE if size >= huge_from else _CACHE_LINE
        raw = np.empty(max(size, alignment) + alignment, np.uint8)
        skipped = -raw.ctypes.data % alignment
        self.size, self.address = size, raw.ctypes.data + skipped
        self.footprint = size + -size % alignment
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


KEEPER = Keeper[Buffer](ForkSafeLock("the memory that functions keep"))
