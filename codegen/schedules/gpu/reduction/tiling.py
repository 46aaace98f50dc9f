"""This module chooses a cooperative reduction's groups, and the tile of results that each takes.

It sees every reduction as a matrix times some vectors: the largest tensors that are read are the
*matrices*, and the others are the *vectors*. Results go in one tile if they share loads. The few
rows of a thin product all read the same matrix. Neighbouring results may be served by one wide load
of the matrix, or may all read the same vector.

A matrix that is contiguous along the reduced loop gives a row reduction, and one that is contiguous
along the results gives a column reduction, as XLA calls them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from refc.codegen.schedules.body import Element, elements_in
from refc.codegen.schedules.gpu.access.coalescing import (
    WIDEST_VECTOR,
    IterationSpace,
    contiguity,
    contiguous_last,
    dominant_accesses,
    widest_worthwhile,
)
from refc.codegen.schedules.gpu.access.distribution import even_unroll
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import (
    BUSY_THREADS,
    CACHE_LINE_BYTES,
    RESIDENT_THREADS,
    SECTOR_BYTES,
    USUAL_SHARED_BYTES,
)
from refc.codegen.schedules.gpu.reduction.thread_groups import ThreadGroup, choose_group_size
from refc.codegen.schedules.gpu.rounding import ceil_power_of_two, floor_power_of_two, powers_of_two
from refc.codegen.schedules.reducers import Reducer
from refc.codegen.schedules.sizes import divide_up, estimated_points, is_multiple, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.scalar.expression import ZERO, Index, ceil_div, constant, nodes, product
from refc.dialects.scalar.indices import unravel
from refc.lowering.analysis.estimates import estimate

FEW_STEPS = 32  # One thread may as well take so many steps alone.
_MOST_REUSE = 4  # At most so many results of a tile, or steps of a thread, share one load.
_MOST_TOTALS = 32  # A thread keeps at most so many in registers.
_MOST_NODES = 4000  # This bounds the code: the terms' size, times the points that repeat them.
_NODES_FOR_A_TOTAL = 4  # Updating one total takes about so many more.
_MOST_UNROLL = 8
_BYTES_IN_FLIGHT, _ELEMENTS_IN_FLIGHT = 128, 64  # A thread loads so much of a matrix at once.
_MOST_VECTOR_BYTES = 32  # If a thread loads more of a vector, its warp touches too many lines.
_CACHED_BYTES = 1 << 23  # So little takes no longer to read than another round takes to start.
_WANTED_THREADS = 4 * BUSY_THREADS  # A row reduction's groups grow until the grid has so many.


@dataclass(frozen=True)
class ResultTiles:
    """The points of some loops, in tiles with these `lengths`. The last loop varies fastest."""

    loops: tuple[Index, ...]
    lengths: Mapping[Index, int]

    @property
    def size(self) -> int:
        return math.prod(self.lengths.values())

    @property
    def counts(self) -> list[Index]:
        return [size_of(loop) // self.lengths.get(loop, 1) for loop in self.loops]

    def point(self, outer: Point, tile: Index, n: Index) -> Point:
        """Returns point `n` of a tile."""
        lengths = [self.lengths.get(loop, 1) for loop in self.loops]
        corner = [outer.b.named(i, "i") for i in unravel(tile, self.counts)]
        inside = unravel(n, list(map(constant, lengths))) if self.size > 1 else [ZERO] * len(corner)
        index = [i * length + k for i, length, k in zip(corner, lengths, inside, strict=True)]
        return outer.at(self.loops, index)


# A tiling is the tiles of results, the running thread's group, the steps, and their unroll factor.
ReductionTiling = tuple[ResultTiles, ThreadGroup, IterationSpace, int]


def choose_tiling(dispatch: GpuDispatch, reducer: Reducer) -> ReductionTiling:
    tiler, ordered = _Tiler(dispatch, reducer), dispatch.body.ordered
    along_steps, along_results = (
        max((contiguity(loop, tiler.matrices) for loop in loops), default=-math.inf)
        for loops in (ordered, tiler.matrix_loops)
    )
    is_pooling = along_results == along_steps > 0 and estimated_points(ordered) <= FEW_STEPS
    return tiler.by_columns() if along_results > along_steps or is_pooling else tiler.by_rows()


class _Tiler:
    def __init__(self, dispatch: GpuDispatch, reducer: Reducer) -> None:
        self.dispatch, self.body, self.terms = dispatch, dispatch.body, reducer.terms
        body, gpu = dispatch.body, dispatch.gpu
        self.matrices = dominant_accesses(self.terms)
        self.element_bytes = max((x.type.bytes for x in self.matrices), default=4)
        # The matrices vary along some parallel loops. The others are the rows of a thin product.
        followed = nodes(self.matrices)
        self.matrix_loops = [loop for loop in body.parallel if loop in followed]
        self.thin_loops = [loop for loop in body.parallel if loop not in followed]
        self.widest = widest_worthwhile(body.parallel + body.ordered)

        cost = len(nodes(self.terms, lambda x: isinstance(x, Element)))
        cost += _NODES_FOR_A_TOTAL * len(reducer.identity)
        self.most_points = max(_MOST_NODES // cost, 1)  # The unrolled loop has at most so many.
        # Each result of a tile takes a register, and may take shared memory for each thread.
        shared_bytes = min(gpu.shared_bytes, USUAL_SHARED_BYTES) // gpu.threads
        slots = shared_bytes // sum(x.type.bytes for x in reducer.identity)
        self.most_results = floor_power_of_two(min(slots, _MOST_TOTALS, self.most_points))

    def by_rows(self) -> ReductionTiling:
        """Tiles a row reduction: a load serves several steps, and members are neighbours."""
        dispatch, rows = self.dispatch, contiguous_last(self.matrix_loops, self.body.stored)
        lengths = _dividing(self.thin_loops, min(_MOST_REUSE, self.most_results))
        reuse = math.prod(lengths.values())
        vectors = [x for x in elements_in(*self.terms) if rows and rows[-1] not in nodes([x])]

        loops = contiguous_last(self.body.ordered, self.matrices)
        steps = IterationSpace.vectorized(loops, self.terms, WIDEST_VECTOR)
        # A matrix of half bytes is worth a longer load of one vector.
        room = _MOST_VECTOR_BYTES * (2 if reuse == 1 and steps.width == WIDEST_VECTOR else 1)
        limits = [self.widest, self.most_points // reuse, *(room // x.type.bytes for x in vectors)]
        steps = steps.tuned(dispatch.choices, floor_power_of_two(min(limits)))
        step_count = estimate(steps.count)

        if vectors:  # Several rows of the matrix share the loads of vectors that outweigh one row.
            weight = reuse * sum(x.type.bytes for x in vectors) // self.element_bytes
            waves = estimated_points(rows) * step_count // RESIDENT_THREADS
            most = min(_MOST_REUSE, self.most_results // reuse)
            affordable = self.most_points // (reuse * steps.width)
            default = floor_power_of_two(min(most, weight, waves, affordable))
            count = dispatch.choices.pick("bundled-rows", default, powers_of_two(1, most))
            lengths |= _dividing(rows[-1:], count)
        tiles = ResultTiles((*rows[:-1], *self.thin_loops, *rows[-1:]), lengths)

        # A group reads a whole line at once, and all groups together keep the device busy.
        groups, load_bytes = product(tiles.counts), steps.width * self.element_bytes
        wanted = max(CACHE_LINE_BYTES / load_bytes, _WANTED_THREADS / max(estimate(groups), 1))
        members = max(step_count / _MOST_UNROLL, min(step_count, wanted))
        size = ceil_power_of_two(members, 1, dispatch.gpu.threads)
        is_one_sector = step_count * load_bytes <= SECTOR_BYTES
        size = choose_group_size(dispatch, 1 if is_one_sector else size, groups)
        most = _BYTES_IN_FLIGHT // (load_bytes * tiles.size // reuse)
        return self._unrolled(tiles, steps, size, most, is_interleaved=False)

    def by_columns(self) -> ReductionTiling:
        """Tiles a column reduction: a load serves several results, and groups are interleaved."""
        dispatch, columns = self.dispatch, contiguous_last(self.matrix_loops, self.matrices)
        loops = contiguous_last(self.body.ordered, self.terms)
        row_bytes, depth = estimated_points(columns) * self.element_bytes, estimated_points(loops)
        # A small, narrow matrix gives too few workgroups unless each row reads it from the cache.
        is_small = row_bytes * depth <= _CACHED_BYTES // _MOST_REUSE
        is_narrow = row_bytes * dispatch.gpu.threads < SECTOR_BYTES * BUSY_THREADS // 2
        most = 1 if is_small and is_narrow else min(_MOST_REUSE, self.most_results)
        lengths = _dividing(self.thin_loops, most)
        most = floor_power_of_two(self.most_results // math.prod(lengths.values()))
        space = IterationSpace.vectorized(columns, self.terms, most)
        width = lengths[columns[-1]] = space.tuned(dispatch.choices, self.widest).width
        tiles = ResultTiles((*columns[:-1], *self.thin_loops, columns[-1]), lengths)

        # Neighbouring steps share the loads of a vector, and of the scales of a block.
        has_vector = len(elements_in(*self.terms)) > len(self.matrices)
        is_large = estimated_points(columns) * depth >= _MOST_REUSE * RESIDENT_THREADS * width
        most = min(_MOST_REUSE, self.most_points // tiles.size) if has_vector and is_large else 1
        steps = IterationSpace(loops, _dividing(loops[-1:], floor_power_of_two(most))[loops[-1]])

        dispatch.choose_threads()
        threads, load_bytes = dispatch.threads, width * self.element_bytes
        groups = estimate(product(tiles.counts))
        line = SECTOR_BYTES if groups * load_bytes * depth <= _CACHED_BYTES else CACHE_LINE_BYTES
        if groups * load_bytes * threads >= CACHE_LINE_BYTES * BUSY_THREADS:
            line = min(line, CACHE_LINE_BYTES // 2)  # That gives enough workgroups for one round.
        # A workgroup's groups together read a whole line, and each member has a step to take.
        least = min(max(line / load_bytes, threads / max(estimate(steps.count), 1)), groups)
        together = ceil_power_of_two(max(least, groups * threads / RESIDENT_THREADS), 1, threads)
        size = choose_group_size(dispatch, threads // together)
        in_flight = min(_BYTES_IN_FLIGHT // self.element_bytes, _ELEMENTS_IN_FLIGHT)
        most = in_flight // (width * steps.width)
        return self._unrolled(tiles, steps, size, most, is_interleaved=True)

    def _unrolled(
        self, tiles: ResultTiles, steps: IterationSpace, size: int, most: int, is_interleaved: bool
    ) -> ReductionTiling:
        """Completes a tiling with groups of `size`, and an unroll factor of up to `most`."""
        most = min(most, self.most_points // (tiles.size * steps.width), _MOST_UNROLL)
        unroll = even_unroll(divide_up(estimate(steps.count), size), most)
        unroll = self.dispatch.choices.pick("batch-size", unroll, powers_of_two(1, 2 * unroll))
        # With many totals in registers, fewer workgroups run at once.
        threads = RESIDENT_THREADS // (4 if 2 * tiles.size > _MOST_TOTALS else 2)
        trips = ceil_div(steps.count, size * unroll)
        group = ThreadGroup(
            self.dispatch, size, product(tiles.counts), trips, is_interleaved, threads
        )
        return tiles, group, steps, unroll


def _dividing(loops: Sequence[Index], most: int) -> dict[Index, int]:
    """Returns tile lengths that divide the loops, and whose product is at most `most`."""
    lengths = {}
    for loop in reversed(loops):
        lengths[loop] = max(n for n in range(1, most + 1) if is_multiple(size_of(loop), n))
        most //= lengths[loop]
    return lengths
