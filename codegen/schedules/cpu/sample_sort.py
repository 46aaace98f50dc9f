"""This module shares the sort of one long row among tasks, as a sample sort does.

Each task owns a range of the keys, between two quantiles of a sample. It scans the whole row, which
is cheap beside sorting it, keeps the elements in its range, and counts those below. That count is
where its sorted elements go, so no task waits for another.
"""

from refc.codegen.builder import lane_numbers
from refc.codegen.schedules.cpu.radix import POSITION_BITS, RadixSort
from refc.codegen.schedules.cpu.tasks import CpuDispatch, hashed
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import INDEX
from refc.dialects.scalar.expression import ZERO, Index, Scalar, constant, minimum, select

_SAMPLES = 2048
_BATCH = 1024  # So many ranks fit in the L1 cache.
_RANK_BITS = 63  # A rank is 32 bits of a key above 31 of a position, and so is never negative.


def keep_own_range(
    dispatch: CpuDispatch,
    radix: RadixSort,
    row: Point,
    along: Index,
    key: Scalar,
    splits_ties: bool,
    part: Index,
    parts: Index,
) -> Index:
    """Leaves in `radix` the entries of one part of the row, and returns how many precede them.

    `key` is the most significant piece. Elements that tie in it may go to different parts only if
    there is no other piece.
    """
    b, length, lanes = dispatch.b, radix.length, dispatch.machine.lanes(key.type)
    ranks = dispatch.scratch(INDEX, max(_SAMPLES, _BATCH), "ranks")

    def rank_at(point: Point, at: Index) -> Index:
        [piece] = point.at([along], [at]).evaluate([key])
        return piece.to(INDEX) << POSITION_BITS - 1 | (at if splits_ties else ZERO)

    def quantile(number: Index) -> Index:
        """Finds bit by bit the greatest rank that has at most this share of the sample below."""
        found = b.variable(0, "splitter")
        with b.loop("bit", 0, _RANK_BITS) as n:
            tried = b.named(found.get() | constant(1 << _RANK_BITS - 1) >> n, "tried")
            below = b.variable(0, "below", lanes)
            with b.loop("k", 0, _SAMPLES, lanes) as k:
                below.set(below.get() + (b.load(ranks, k, lanes) < tried).to(INDEX))
            is_low = b.across_lanes("add", below.get()) * parts <= number * _SAMPLES
            found.set(select(is_low, tried, found.get()))
        return found.get()

    with b.loop("k", 0, _SAMPLES) as k:
        b.store(ranks, k, rank_at(row, b.named(hashed(k, length), "at")))
    low = b.named(select(part > 0, quantile(part), 0), "low")
    high = b.named(quantile(part + 1) - (part + 1 < parts).to(INDEX), "high")

    kept, before = b.variable(0, "kept"), b.variable(0, "before")
    with b.loop("first", 0, length, _BATCH) as first:
        stop = b.named(minimum(first + _BATCH, length), "stop")
        for here in row.along(along, first, stop, lanes, "k"):
            b.store(
                ranks, here.first - first, rank_at(here, here.first + lane_numbers(lanes)), lanes
            )
        with b.loop("k", first, stop) as k:
            rank = b.load(ranks, k - first)
            # This needs no branch: an entry that is not kept is overwritten by the next one.
            b.store(
                radix.entries, so_far := kept.get(), rank >> POSITION_BITS - 1 << POSITION_BITS | k
            )
            kept.set(so_far + ((rank >= low) & (rank <= high)).to(INDEX))
            before.set(before.get() + (rank < low).to(INDEX))
    radix.length = b.named(kept.get(), "owned")
    return before.get()
