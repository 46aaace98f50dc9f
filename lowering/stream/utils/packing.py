"""Packs buffers into one arena, so that those never live together can share bytes."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from refc.dialects.scalar.expression import ZERO, Index, ceil_div, constant, maximum

ALIGNMENT = 64  # Buffers start on a cache line, which also holds the widest vector.


class Buffer(NamedTuple):
    size: Index
    first: int  # The buffer is live from this step to the `last`, both included.
    last: int


class _Gaps:
    """Holds the free ranges of an arena, in order. The last one has no end."""

    def __init__(self) -> None:
        self._gaps: list[tuple[int, float]] = [(0, math.inf)]

    def take(self, size: int) -> int:
        """Takes `size` bytes from the lowest gap that fits, and returns their offset."""
        n = next(n for n, (start, end) in enumerate(self._gaps) if start + size <= end)
        start, end = self._gaps[n]
        self._gaps[n : n + 1] = [(start + size, end)] if start + size < end else []
        return start

    def give_back(self, start: int, end: float) -> None:
        n = bisect(self._gaps, (start, end))
        if self._gaps[n][0] == end:
            _, end = self._gaps.pop(n)
        if n and self._gaps[n - 1][1] == start:
            start, _ = self._gaps.pop(n := n - 1)
        self._gaps.insert(n, (start, end))


def pack(buffers: Sequence[Buffer]) -> tuple[list[Index], Index]:
    """Returns each buffer's offset and the arena's size. Buffers of dynamic size come last."""
    offsets = [ZERO] * len(buffers)
    order = sorted(range(len(buffers)), key=lambda n: buffers[n].first)

    # A static buffer takes the lowest gap that fits among those that are live.
    gaps, static_end = _Gaps(), 0
    live: list[tuple[int, int, int]] = []  # This is a heap of (last step, start, end).
    for n in order:
        size, first, last = buffers[n]
        if size.known is not None and size.known > 0:
            while live and live[0][0] < first:
                gaps.give_back(*heappop(live)[1:])
            needed = -(-size.known // ALIGNMENT) * ALIGNMENT
            start = gaps.take(needed)
            heappush(live, (last, start, start + needed))
            offsets[n], static_end = constant(start), max(static_end, start + needed)

    # A dynamic buffer takes over from a dead one whose size is the same value.
    # Each size has a heap of (last step, buffer).
    holders: dict[Index, list[tuple[int, int]]] = defaultdict(list)
    end = constant(static_end)
    for n in order:
        size, first, last = buffers[n]
        if size.known is None:
            if holders[size] and holders[size][0][0] < first:
                offsets[n] = offsets[heappop(holders[size])[1]]
            else:
                offsets[n] = end
                end += ceil_div(maximum(size, 0), ALIGNMENT) * ALIGNMENT
            heappush(holders[size], (last, n))
    return offsets, end
