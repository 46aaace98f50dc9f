"""This module counts a grid from a few of its blocks, since an instrumented block is slow."""

import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import islice, pairwise
from typing import NamedTuple

from refc.runtime.gpu.cuda_emulator.counters import H100_MULTIPROCESSORS, Counters
from refc.runtime.gpu.cuda_emulator.kernels import Counts, EmulatedKernel, Grid

_MOST_COUNTED_BLOCKS = 64
# Work is roughly a number of accesses to memory.
_ENOUGH_WORK, _MOST_UNCOUNTED_WORK = 200_000, 4_000_000


class Counting(NamedTuple):
    report: Callable[[Counters], None]  # It is called for each grid.
    may_skip: bool  # A large grid may skip its other blocks, whose results are then wrong.


# While this is set, the launches that this thread submits are counted.
counting = ContextVar[Counting | None]("counting", default=None)


def counted(kernel: EmulatedKernel, grid: Grid, may_skip: bool) -> Counters:
    counts, sample = Counts(), list[int]()
    for block in islice(_spread(grid.blocks), _MOST_COUNTED_BLOCKS):
        kernel.run(grid, range(block, block + 1), is_checked=True, counts=counts)
        sample.append(block)
        if counts.work >= _ENOUGH_WORK:
            break
    scale = grid.blocks / len(sample)
    if not may_skip or counts.work * (scale - 1) <= _MOST_UNCOUNTED_WORK:
        # After a skip the values in memory are arbitrary, so they must not lead a thread astray.
        for before, after in pairwise([-1, *sorted(sample), grid.blocks]):
            kernel.run(grid, range(before + 1, after), is_checked=may_skip)

    def total(count: float) -> int:
        return round(count * scale)

    def used(size: float, sectors: float) -> int:
        """Rounding must not make full sectors look other than full."""
        return round(size / sectors * total(sectors)) if sectors else 0

    return Counters(
        wavefronts=total(counts.wavefronts),
        ideal_wavefronts=total(counts.ideal_wavefronts),
        loaded_bytes=used(counts.loaded_bytes, counts.loaded_sectors),
        loaded_sectors=total(counts.loaded_sectors),
        stored_bytes=used(counts.stored_bytes, counts.stored_sectors),
        stored_sectors=total(counts.stored_sectors),
        working_threads=total(counts.working_threads),
        working_blocks=total(counts.working_blocks),
        threads=grid.blocks * kernel.threads,
        blocks=grid.blocks,
        counted_blocks=len(sample),
        launches=1,
        multiprocessors=min(total(counts.working_blocks), H100_MULTIPROCESSORS),
    )


def _spread(blocks: int) -> Iterator[int]:
    """Yields each block once. Golden-ratio steps keep the first few apart, and off the edges."""
    step = round(blocks * 0.382)
    while math.gcd(step, blocks) > 1:
        step += 1
    return (step * n % blocks for n in range(1, blocks + 1))
