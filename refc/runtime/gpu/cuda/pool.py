"""This module reuses device memory in stream order, so that neither taking nor freeing waits.

The driver's own pool does the splitting and merging. It gives back what it holds beyond a share of
the device, and all that is unused when another library of this process runs short. In front of it
lie the blocks that were dropped last, which a call takes again with no call to the driver.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from refc.errors import ExecutionError
from refc.runtime.gpu.cuda.context import Context, call

MOST_SPARE_BYTES = 128 << 20
GRAIN = 512  # Sizes are rounded up to this.
_SHARE_KEPT = 4  # The driver's pool keeps at most a quarter of the device unused.


class Pool:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._spare = defaultdict[int, list[int]](list)  # It lists pointers by their size.
        self._returned: list[tuple[int, int]] = []  # Another library's streams may still use these.
        self._spare_bytes = 0  # It counts both kinds.

    @cached_property
    def _handle(self) -> Any:
        """The driver's pool, or None if it has no pools, as on some virtual GPUs."""
        context, api = self._context, self._context.api
        if not context.attribute("MEMORY_POOLS_SUPPORTED"):
            return None
        kind = api.CUmemPoolProps()
        kind.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        kind.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        kind.location.id = int(context.device)
        pool = context.call("cuMemPoolCreate", kind)
        kept = api.cuuint64_t(call(api, "cuDeviceTotalMem", context.device) // _SHARE_KEPT)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        context.call("cuMemPoolSetAttribute", pool, threshold, kept)
        return pool

    def take(self, size: int) -> int:
        size += -size % GRAIN
        if self._returned and not self._spare.get(size):
            with suppress(ExecutionError):  # It fails while another thread captures a graph.
                self._reclaim()
        try:
            pointer = self._spare.get(size, []).pop()
        except IndexError:
            try:
                return self._allocate(size)
            except MemoryError:
                self.trim()
                return self._allocate(size)
        self._spare_bytes -= size
        return pointer

    def give(self, pointer: int, size: int, was_lent: bool) -> None:
        """Takes memory back. A finalizer calls this at any time, so it neither waits nor locks."""
        size += -size % GRAIN
        if was_lent:
            self._returned.append((pointer, size))
        else:
            self._spare[size].append(pointer)
        self._spare_bytes += size
        if self._spare_bytes > MOST_SPARE_BYTES:
            with suppress(ExecutionError):  # The context has failed, and the next call says so.
                self._free_spare()

    def trim(self) -> None:
        """Gives all that is unused back to the system. It waits for the queue."""
        self._free_spare()
        self._context.finish()
        if self._handle is not None:
            self._context.call("cuMemPoolTrimTo", self._handle, 0)

    def _allocate(self, size: int) -> int:
        context = self._context
        if self._handle is None:
            return int(context.call("cuMemAlloc", size))
        return int(context.call("cuMemAllocFromPoolAsync", size, self._handle, context.stream))

    def _reclaim(self) -> None:
        """Makes lent memory spare, after all streams: a borrower's kernels may still read it."""
        returned = _emptied(self._returned)
        try:
            self._context.follow_all_streams()
        except BaseException:
            self._returned += returned
            raise
        for pointer, size in returned:
            self._spare[size].append(pointer)

    def _free_spare(self) -> None:
        if self._returned:
            self._reclaim()
        context, api = self._context, self._context.api
        with context:
            for size in self._spare.copy():
                for pointer in _emptied(self._spare.pop(size, [])):
                    self._spare_bytes -= size
                    if self._handle is None:
                        context.retire(partial(api.cuMemFree, pointer))
                    else:
                        call(api, "cuMemFreeAsync", pointer, context.stream)


def _emptied(items: list[Any]) -> list[Any]:
    """Removes the items one by one, so that two threads never take the same."""
    taken = []
    with suppress(IndexError):
        while True:
            taken.append(items.pop())
    return taken
