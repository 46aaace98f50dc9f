"""Divides a reduction into teams, each for a bundle of results that share loads.

The largest tensors that it reads are its matrices, and the rest are vectors. A bundle has the few
rows of a thin product, which all read the same matrix. It also has neighbours that one wide load of
the matrix serves, or that all read the same vector.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from refc.codegen.schedules.body import Body, Element, elements_in
from refc.codegen.schedules.gpu.folds import Fold
from refc.codegen.schedules.gpu.runs import (
    LONGEST_RUN,
    Runs,
    contiguity,
    contiguous_last,
    longest_for,
    streamed,
)
from refc.codegen.schedules.gpu.shares import even_batches
from refc.codegen.schedules.gpu.teams import Team
from refc.codegen.schedules.gpu.workgroups import (
    BUSY_THREADS,
    FULL_THREADS,
    USUAL_SHARED_BYTES,
    Workgroups,
    power_of_two,
    powers_of_two,
)
from refc.codegen.schedules.sizes import estimate, estimated_points, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.scalar.expression import ZERO, Index, ceil_div, constant, nodes, product
from refc.dialects.scalar.indices import unravel

SHORT = 32  # steps that one thread may as well take alone
_MOST_SHARERS = 4  # results in a bundle that read the same element
_MOST_TOTALS = 32
_MOST_NODES = 4000  # of the terms, times the points of a batch
_LARGEST_BATCH = 8
_BYTES_IN_FLIGHT, _ELEMENTS_IN_FLIGHT = 128, 64  # of a matrix, for each thread
_VECTOR_BYTES = 32  # of a run. With more, a warp's loads of the vector touch too many lines.
_SECTOR_BYTES, _LINE_BYTES = 32, 128  # the least that memory moves, and what it moves best
_CACHED_BYTES = 1 << 23  # so little takes no longer to read than another round takes to start


@dataclass(frozen=True)
class Bundles:
    """The points of some loops, in boxes that have `lengths`. The last loop varies fastest."""

    loops: tuple[Index, ...]
    lengths: Mapping[Index, int]

    @property
    def size(self) -> int:
        return math.prod(self.lengths.values())

    @property
    def counts(self) -> list[Index]:
        return [size_of(loop) // self.lengths.get(loop, 1) for loop in self.loops]

    def point(self, point: Point, number: Index, n: Index) -> Point:
        """The point `n` of the bundle `number`."""
        lengths = [self.lengths.get(loop, 1) for loop in self.loops]
        corner = [point.b.named(i, "i") for i in unravel(number, self.counts)]
        inside = unravel(n, list(map(constant, lengths))) if self.size > 1 else [ZERO] * len(corner)
        index = [i * length + k for i, length, k in zip(corner, lengths, inside, strict=True)]
        return point.at(self.loops, index)


class Division(NamedTuple):
    bundles: Bundles
    team: Team
    runs: Runs  # of steps
    batch: int  # of runs


def divide(groups: Workgroups, body: Body, fold: Fold) -> Division:
    divider = _Divider(groups, body, fold)
    along, across = (
        max((contiguity(loop, divider.matrices) for loop in loops), default=-math.inf)
        for loops in (body.ordered, divider.others)
    )
    is_window = across == along > 0 and estimated_points(body.ordered) <= SHORT
    return divider.down_columns() if across > along or is_window else divider.along_rows()


class _Divider:
    def __init__(self, groups: Workgroups, body: Body, fold: Fold) -> None:
        self.groups, self.body, self.terms = groups, body, fold.terms
        self.matrices = streamed(fold.terms)
        self.bytes = max((x.type.bytes for x in self.matrices), default=4)  # of their elements
        followed = nodes(self.matrices)
        self.thin = [loop for loop in body.parallel if loop not in followed]
        self.others = [loop for loop in body.parallel if loop in followed]
        self.longest = longest_for(body.parallel + body.ordered)

        cost = len(nodes(fold.terms, lambda x: isinstance(x, Element))) + 4 * len(fold.empty)
        self.most_points = max(_MOST_NODES // cost, 1)  # of a batch
        # Each result of a bundle takes a register, and may take shared memory for each thread.
        shared_bytes = min(groups.gpu.shared_bytes, USUAL_SHARED_BYTES) // groups.gpu.threads
        slots = shared_bytes // sum(x.type.bytes for x in fold.empty)
        self.most_results = _floor(min(slots, _MOST_TOTALS, self.most_points))

    def along_rows(self) -> Division:
        """Each load of a matrix serves a run of steps, and a team's members are neighbours."""
        groups, others = self.groups, contiguous_last(self.others, self.body.stored)
        lengths = _dividing(self.thin, min(_MOST_SHARERS, self.most_results))
        sharers = math.prod(lengths.values())
        vectors = [x for x in elements_in(*self.terms) if others and others[-1] not in nodes([x])]

        runs = Runs.widest(
            contiguous_last(self.body.ordered, self.matrices), self.terms, LONGEST_RUN
        )
        # Half bytes are worth a longer run of one vector.
        room = _VECTOR_BYTES * (2 if sharers == 1 and runs.length == LONGEST_RUN else 1)
        limits = [
            self.longest,
            self.most_points // sharers,
            *(room // x.type.bytes for x in vectors),
        ]
        runs = runs.as_chosen(groups.choices, most=_floor(min(limits)))
        steps = estimate(runs.count)

        if vectors:  # several rows of the matrix share the loads of vectors that outweigh one
            weight = sharers * sum(x.type.bytes for x in vectors) // self.bytes
            plenty = estimated_points(others) * steps // FULL_THREADS
            most = min(_MOST_SHARERS, self.most_results // sharers)
            default = _floor(min(most, weight, plenty, self.most_points // (sharers * runs.length)))
            rows = groups.choices.pick("bundled-rows", default, powers_of_two(1, most))
            lengths |= _dividing(others[-1:], rows)
        bundles = Bundles((*others[:-1], *self.thin, *others[-1:]), lengths)

        wanted, run_bytes = product(bundles.counts), runs.length * self.bytes
        least = min(
            steps, max(_LINE_BYTES / run_bytes, 4 * BUSY_THREADS / max(estimate(wanted), 1))
        )
        size = power_of_two(max(steps / _LARGEST_BATCH, least), 1, groups.gpu.threads)
        size = groups.choose_team_size(size if steps * run_bytes > _SECTOR_BYTES else 1, wanted)
        most = _BYTES_IN_FLIGHT // (run_bytes * bundles.size // sharers)
        return self._in_batches(bundles, runs, size, most, is_spread=False)

    def down_columns(self) -> Division:
        """Each load of a matrix serves a run of results, and neighbours are in different teams."""
        groups, others = self.groups, contiguous_last(self.others, self.matrices)
        loops = contiguous_last(self.body.ordered, self.terms)
        row_bytes, depth = estimated_points(others) * self.bytes, estimated_points(loops)
        # A small, narrow matrix gives too few workgroups unless each row reads it from the cache.
        is_small = row_bytes * depth <= _CACHED_BYTES // _MOST_SHARERS
        is_narrow = row_bytes * groups.gpu.threads < _SECTOR_BYTES * BUSY_THREADS // 2
        most = 1 if is_small and is_narrow else min(_MOST_SHARERS, self.most_results)
        lengths = _dividing(self.thin, most)
        columns = Runs.widest(
            others, self.terms, _floor(self.most_results // math.prod(lengths.values()))
        )
        width = columns.as_chosen(groups.choices, most=self.longest).length
        bundles = Bundles((*others[:-1], *self.thin, others[-1]), lengths | {others[-1]: width})

        # Neighbouring steps share the loads of a vector, and of the scales of a block.
        has_vector = len(elements_in(*self.terms)) > len(self.matrices)
        is_large = estimated_points(others) * depth >= 4 * FULL_THREADS * width
        most = _floor(min(4, self.most_points // bundles.size)) if has_vector and is_large else 1
        runs = Runs(loops, _dividing(loops[-1:], most)[loops[-1]])

        groups.choose_threads()
        teams, access_bytes = estimate(product(bundles.counts)), width * self.bytes
        line = _SECTOR_BYTES if teams * access_bytes * depth <= _CACHED_BYTES else _LINE_BYTES
        if teams * access_bytes * groups.threads >= _LINE_BYTES * BUSY_THREADS:
            line = min(line, _LINE_BYTES // 2)  # which gives enough workgroups for one round
        # A workgroup's teams read a whole line, and its members each have a step to take.
        least = min(max(line / access_bytes, groups.threads / max(estimate(runs.count), 1)), teams)
        count = power_of_two(max(least, teams * groups.threads / FULL_THREADS), 1, groups.threads)
        size = groups.choose_team_size(groups.threads // count)
        most = min(_BYTES_IN_FLIGHT // self.bytes, _ELEMENTS_IN_FLIGHT) // (width * runs.length)
        return self._in_batches(bundles, runs, size, most, is_spread=True)

    def _in_batches(
        self, bundles: Bundles, runs: Runs, size: int, most: int, is_spread: bool
    ) -> Division:
        most = min(most, self.most_points // (bundles.size * runs.length), _LARGEST_BATCH)
        batch = even_batches(-(-estimate(runs.count) // size), most)
        batch = self.groups.choices.pick("batch-size", batch, powers_of_two(1, 2 * batch))
        # With many totals in registers, fewer workgroups run at once.
        busy = FULL_THREADS // (4 if 2 * bundles.size > _MOST_TOTALS else 2)
        batches = ceil_div(runs.count, size * batch)
        team = Team(self.groups, size, product(bundles.counts), batches, is_spread, busy)
        return Division(bundles, team, runs, batch)


def _floor(most: int) -> int:
    """The greatest power of two within it, or else 1."""
    return 1 << max(most, 1).bit_length() - 1


def _dividing(loops: Sequence[Index], most: int) -> dict[Index, int]:
    """Lengths that divide the loops, with a product of at most `most`."""
    lengths = {}
    for loop in reversed(loops):
        lengths[loop] = max(n for n in range(1, most + 1) if (size_of(loop) % n).known == 0)
        most //= lengths[loop]
    return lengths
