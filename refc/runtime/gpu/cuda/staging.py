"""This module copies between the host and a device, through pinned memory.

The device reads and writes only pinned memory, and does so several times as fast as one core fills
it. So a large copy is shared out between lanes, each with a thread and pinned memory of its own.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any

import numpy as np

from refc.elements import Array
from refc.runtime.gpu.cuda.context import Context, call

SLAB_BYTES = 2 << 20
_MOST_LANES, _CORES = 8, os.cpu_count() or 1


def usable_threads() -> int:
    """Counts the usable threads. An executor takes no work once the main thread has ended."""
    return _CORES if threading.main_thread().is_alive() else 1


class _Lane:
    """Two slabs, of which the host fills one while the device reads the other."""

    def __init__(self, context: Context) -> None:
        self._context, self._events = context, [context.event(), context.event()]
        self._start = int(context.call("cuMemHostAlloc", 2 * SLAB_BYTES, 0))
        pinned: Any = (ctypes.c_uint8 * (2 * SLAB_BYTES)).from_address(self._start)
        self._bytes, self._slab, self._used = np.frombuffer(pinned, np.uint8), 0, 0

    def _take(self, size: int) -> int:
        """Returns the offset of that many pinned bytes, which the device is done with."""
        if self._used + size > SLAB_BYTES:
            context = self._context
            call(context.api, "cuEventRecord", self._events[self._slab], context.stream)
            call(context.api, "cuEventSynchronize", self._events[1 - self._slab])
            self._slab, self._used = 1 - self._slab, 0
        offset = self._slab * SLAB_BYTES + self._used
        self._used += size + -size % 256
        return offset

    def write(self, pointer: int, source: Array) -> None:
        api, stream = self._context.api, self._context.stream
        with self._context:
            for done in range(0, source.size, SLAB_BYTES):
                part = source[done : done + SLAB_BYTES]
                at = self._take(size := part.size)
                self._bytes[at : at + size] = part
                call(api, "cuMemcpyHtoDAsync", pointer + done, self._start + at, size, stream)

    def read(self, pointer: int, target: Array) -> None:
        api, stream = self._context.api, self._context.stream
        with self._context:
            for done in range(0, target.size, SLAB_BYTES):
                part = target[done : done + SLAB_BYTES]
                at = self._take(size := part.size)
                call(api, "cuMemcpyDtoHAsync", self._start + at, pointer + done, size, stream)
                call(api, "cuStreamSynchronize", stream)
                part[:] = self._bytes[at : at + size]


class Staging:
    """A device's pinned memory. Its callers hold the device's lock."""

    def __init__(self, context: Context) -> None:
        self._context, self._lanes = context, list[_Lane]()

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(_MOST_LANES, "refc-cuda-copy")

    def write(self, pointer: int, source: Array) -> None:
        """Starts a copy to the device. `source` is free when this returns."""
        self._copy(_Lane.write, pointer, source)

    def read(self, pointer: int, target: Array) -> None:
        self._copy(_Lane.read, pointer, target)

    def _copy(self, copy: Callable[[_Lane, int, Array], None], pointer: int, array: Array) -> None:
        slabs = array.size // SLAB_BYTES
        count = min(slabs, _MOST_LANES, usable_threads()) if slabs else 1
        while len(self._lanes) < count:
            self._lanes.append(_Lane(self._context))
        if count == 1:
            copy(self._lanes[0], pointer, array)
            return
        share = -(-array.size // (256 * count)) * 256
        parts = []
        try:
            for lane, at in zip(self._lanes, range(0, array.size, share), strict=False):
                parts.append(self._threads.submit(copy, lane, pointer + at, array[at : at + share]))
        finally:
            wait(parts)  # It waits even after a failure, as the lanes are still in use.
        for part in parts:
            part.result()
