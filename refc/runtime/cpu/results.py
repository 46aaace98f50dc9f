"""The arrays that a call gives."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from refc.elements import Array
from refc.runtime.cpu.buffers import Buffer
from refc.runtime.signatures import TensorSpec

_SMALL_BYTES = 4096  # the C library has so few at hand, on pages that are in use already
_KEPT_BUFFERS = 2  # a caller's loop holds one result while the next is computed


class Result:
    """One of a frame's. Its memory is reused once the caller drops it, as fresh pages are slow."""

    def __init__(self, spec: TensorSpec, sizes: Sequence[int]) -> None:
        self._spec, self._sizes = spec, sizes
        self._kept: list[Buffer] = []

    def maker(self) -> Callable[[], Array]:
        """Makes a result of static shape before its call."""
        shape: Any = self._spec.shape
        dtype = self._spec.dtype
        if (size := math.prod(shape) * dtype.itemsize) <= _SMALL_BYTES:
            return partial(np.empty, shape, dtype)
        return lambda: self.buffer(size).lend(shape, dtype)

    def buffer(self, size: int) -> Buffer:
        for buffer in self._kept:
            if size <= buffer.size <= 2 * size and buffer.is_free:
                return buffer
        self._kept = [*self._kept[1 - _KEPT_BUFFERS :], Buffer(size)]
        return self._kept[-1]

    def shape(self, registers: Sequence[int]) -> tuple[int, ...]:
        dynamic = iter(self._sizes)
        return tuple(registers[next(dynamic)] if n is None else n for n in self._spec.shape)

    def array_in(self, buffer: Buffer, registers: Sequence[int]) -> Array:
        return buffer.lend(self.shape(registers), self._spec.dtype)
