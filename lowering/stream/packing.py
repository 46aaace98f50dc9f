"""Packs buffers into one arena, so that those never live together can share bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from refc.dialects.scalar.expression import Index, ceil_div, constant, maximum

ALIGNMENT = 64


class Buffer(NamedTuple):
    size: Index
    first: int  # the first and the last step at which it is live
    last: int


def pack(buffers: Sequence[Buffer]) -> tuple[list[Index], Index]:
    """The offset of each buffer, and the arena's size. Those of dynamic size come last."""
    offsets: dict[int, Index] = {}
    order = sorted(range(len(buffers)), key=lambda n: buffers[n].first)

    # A static buffer takes the lowest gap that fits among those that are live.
    live: list[tuple[int, int, int]] = []  # start, end, last step
    static_end = 0
    for n in order:
        size, first, last = buffers[n]
        if size.known is not None:
            needed, start = -(-size.known // ALIGNMENT) * ALIGNMENT, 0
            live = sorted(span for span in live if span[2] >= first)
            for taken_start, taken_end, _ in live:
                if start + needed <= taken_start:
                    break
                start = max(start, taken_end)
            live.append((start, start + needed, last))
            offsets[n], static_end = constant(start), max(static_end, start + needed)

    # A dynamic buffer takes over from a dead one whose size is the same value.
    slots: dict[Index, Buffer] = {}
    end = constant(static_end)
    for n in order:
        buffer = buffers[n]
        if buffer.size.known is None:
            free = (
                at
                for at, old in slots.items()
                if old.size is buffer.size and old.last < buffer.first
            )
            offsets[n] = next(free, end)
            if offsets[n] is end:
                end += ceil_div(maximum(buffer.size, 0), ALIGNMENT) * ALIGNMENT
            slots[offsets[n]] = buffer
    return [offsets[n] for n in range(len(buffers))], end
