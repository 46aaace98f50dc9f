"""This module chooses the group that takes a row, its vectors, and where results are kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from refc.codegen.schedules.body import Body, Element
from refc.codegen.schedules.dispatch import dimensions_of_rows
from refc.codegen.schedules.gpu.access import coalescing
from refc.codegen.schedules.gpu.access.coalescing import IterationSpace
from refc.codegen.schedules.gpu.access.distribution import even_unroll
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import BUSY_THREADS, USUAL_SHARED_BYTES, VECTOR_BYTES
from refc.codegen.schedules.gpu.reduction.thread_groups import ThreadGroup, choose_group_size
from refc.codegen.schedules.gpu.rounding import ceil_power_of_two, powers_of_two
from refc.codegen.schedules.reducers import Reducer, reducer_of
from refc.codegen.schedules.sizes import divide_up, estimated_points, points_in, size_of
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.kernel.workgroup import WARP
from refc.dialects.scalar.expression import (
    ONE,
    Index,
    Read,
    Scalar,
    ceil_div,
    maximum,
    nodes,
    product,
    reads_in,
    rewrite,
)
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.estimates import estimate
from refc.lowering.analysis.grouping import Stage, as_epilogue, recomputed, shared_rows

# A member takes so many points: the fewest while the grid lacks threads, and more than the usual
# only if the group can grow no further.
_FEWEST_POINTS, _USUAL_POINTS = 4, 16
_WANTED_THREADS = 4 * BUSY_THREADS
_WORTHWHILE_SAVING = 1 / 8  # A group is halved if that saves this share of its padded work.
_MOST_HELD = 64  # If a member holds more points, the code outgrows the instruction cache.
_MOST_HELD_BY_ALL = 50 << 10  # A workgroup holds so many, and needs its other registers too.
# On long rows a member holds so many points, which lets 1,024 threads share a multiprocessor: of
# two workgroups, one loads while the other computes. That pays only with enough rows.
_HELD_OF_LONG_ROWS, _ENOUGH_LONG_ROWS = 48, 64
_TOTAL_BYTES = 8  # An accumulator may take so much shared memory for each thread.
_MOST_NODES = 4000  # This bounds the code: all formulas' size, times the points that repeat them.
_MOST_UNROLL, _MOST_UNROLLED_POINTS = 16, 32  # These hold where a row needs a loop.


@dataclass(frozen=True, eq=False, repr=False)
class Reduced(Scalar):
    """This row's element of a reduction's result, which is in a register."""

    tensor: Value


class RowNest(NamedTuple):
    stage: Stage
    body: Body
    reducer: Reducer | None  # It is set if the group shares a reduction to one element.
    row_loops: tuple[Index, ...]
    space: IterationSpace = IterationSpace(())  # The group's members share these points.
    unroll: int = 1
    backwards: bool = False

    @property
    def is_sequential(self) -> bool:
        """True if one thread takes all the steps of each result."""
        return self.reducer is None and bool(self.body.steps)

    @property
    def roots(self) -> Sequence[Scalar]:
        """The expressions that are computed at each point of `space`."""
        return self.reducer.terms if self.reducer else [*self.body.steps, *self.body.stored]


def choose_tiling(
    dispatch: GpuDispatch, stages: Sequence[Stage]
) -> tuple[ThreadGroup, list[RowNest], list[Value]]:
    """Returns the group, the nests, and the results that later nests read out of order."""
    rank = shared_rows(stages)  # So many leading parallel loops pick a row.
    stages = _with_results_in_registers(recomputed(stages, rank), rank)
    row_loops = tuple(stages[0].nest.parallel_loops[:rank])
    size = choose_group_size(dispatch, _group_size(dispatch, stages, rank), points_in(row_loops))
    if dispatch.threads > dispatch.gpu.threads:
        dispatch.resident = dispatch.most_threads // dispatch.threads
    read = {x.tensor for stage in stages for x in reads_in(*stage.nest.roots)}
    in_memory = [result for stage in stages for result in stage.results if result in read]
    starts = _allocate(dispatch, stages, rank, in_memory, size)

    # With no barrier between them, C may reorder a store of words and a load of their parts.
    widest = 1 if in_memory and dispatch.threads == 1 else coalescing.WIDEST_VECTOR
    nests = [_nest_of(dispatch, stage, rank, starts, widest) for stage in stages]
    nests = _with_common_width(dispatch, nests, row_loops)
    nests = _in_alternating_directions(_unrolled(dispatch, nests, size))
    trips = ONE
    # A split group cannot keep a row in shared memory, or take a whole row's steps in order.
    if not starts and all(nest.body.parallel for nest in nests if nest.is_sequential):
        for nest in nests:
            trips = maximum(trips, ceil_div(nest.space.count, size * nest.unroll))
    return ThreadGroup(dispatch, size, points_in(row_loops), trips), nests, in_memory


def _with_results_in_registers(stages: Sequence[Stage], rank: int) -> list[Stage]:
    """Puts `Reduced` in place of each read of a result that has one element for each row."""
    single = {r for x in stages if len(x.nest.parallel_loops) == rank for r in x.results}

    def change(node: Scalar) -> Scalar:
        if isinstance(node, Read) and node.tensor in single:
            return Reduced(node.type, (), node.tensor)
        return node

    return [x._replace(nest=x.nest.with_roots(rewrite(x.nest.roots, change))) for x in stages]


def _group_size(dispatch: GpuDispatch, stages: Sequence[Stage], rank: int) -> int:
    nests = [stage.nest for stage in stages]
    lengths = [points_in(x.parallel_loops[rank:] + x.ordered_loops).known for x in nests]
    if None in lengths:
        return WARP
    length = max(filter(None, lengths), default=1)
    rows = estimated_points(nests[0].parallel_loops[:rank])
    if length > _HELD_OF_LONG_ROWS * dispatch.gpu.threads and rows >= _ENOUGH_LONG_ROWS:
        # With fewer rows under way at once, one that is not held may still be in the cache.
        return ceil_power_of_two(length / _HELD_OF_LONG_ROWS, 1, dispatch.most_threads)
    each = min(max(rows * length / _WANTED_THREADS, _FEWEST_POINTS), _USUAL_POINTS)
    size = ceil_power_of_two(length / each, 1, dispatch.gpu.threads)
    # Half as many members, with more vectors each, may leave fewer idle in the last iteration.
    width = VECTOR_BYTES // min((x.type.bytes for x in reads_in(*nests[0].roots)), default=4)
    whole, half = (divide_up(length, n * width) * n for n in (size, max(size // 2, 1)))
    halves = each == _USUAL_POINTS and half < (1 - _WORTHWHILE_SAVING) * whole
    return size // 2 if halves else size


def _allocate(
    dispatch: GpuDispatch, stages: Sequence[Stage], rank: int, results: Sequence[Value], size: int
) -> dict[Value, Index]:
    """Gives memory to results that lack it. Returns where the row starts in each shared array."""
    starts, groups = {}, dispatch.threads // size
    totals = sum(_TOTAL_BYTES * len(stage.nest.initial) for stage in stages) * dispatch.threads
    room = min(dispatch.gpu.shared_bytes - totals, USUAL_SHARED_BYTES // 2)
    for result in (result for result in results if result not in dispatch.pointers):
        element, skipped = element_of(result), dimensions_of_rows(result, rank)
        length = product(sizes_of(result)[skipped:]).known
        if length and element.bits >= 32 and length * groups * element.bytes <= room:
            room -= length * groups * element.bytes
            pointer = dispatch.shared(element, length * groups, "row")
            dispatch.row_dims[result], starts[pointer] = skipped, dispatch.thread // size * length
        else:
            pointer = dispatch.scratch(element, product(sizes_of(result)), "between")
        dispatch.pointers[result] = pointer
    return starts


def _nest_of(
    dispatch: GpuDispatch, stage: Stage, rank: int, starts: Mapping[Value, Index], widest: int
) -> RowNest:
    def in_own_row(node: Scalar) -> Scalar:
        if isinstance(node, Element) and node.pointer in starts:
            return node.with_args((node.address + starts[node.pointer], node.guard))
        return node

    row_loops = tuple(stage.nest.parallel_loops[:rank])
    body = dispatch.flatten(stage.nest, as_epilogue([stage]) or [], row_loops)
    body = body.with_roots(rewrite(body.roots, in_own_row))
    reducer = None if body.parallel else reducer_of(body, stage.nest.accumulators)
    nest = RowNest(stage, body, reducer, row_loops)
    loops = coalescing.contiguous_last(body.ordered if reducer else body.parallel, nest.roots)
    most = 1 if nest.is_sequential else widest
    return nest._replace(space=IterationSpace.vectorized(loops, nest.roots, most))


def _with_common_width(
    dispatch: GpuDispatch, nests: Sequence[RowNest], row_loops: tuple[Index, ...]
) -> list[RowNest]:
    """Gives nests of one length the same vectors, so that a member meets its own elements again."""
    by_length: dict[Index, dict[int, IterationSpace]] = {}
    for n, nest in enumerate(nests):
        if nest.space.loops and not nest.is_sequential:
            by_length.setdefault(size_of(nest.space.loops[-1]), {})[n] = nest.space
    found = list(nests)
    for spaces in by_length.values():
        widest = min((x.width for x in spaces.values() if x.width > 1), default=1)
        most = coalescing.widest_worthwhile(row_loops + spaces[min(spaces)].loops)
        width = min(
            IterationSpace(x.loops, widest).tuned(dispatch.choices, most, f"nest{n}-").width
            for n, x in spaces.items()
        )
        for n, space in spaces.items():
            found[n] = nests[n]._replace(space=IterationSpace(space.loops, width))
    return found


def _unrolled(dispatch: GpuDispatch, nests: Sequence[RowNest], size: int) -> list[RowNest]:
    """Unrolls the nests, and does so fully if a member can hold its share of the row."""
    counts = [divide_up(estimate(nest.space.count), size) for nest in nests]
    points = max(n * nest.space.width for n, nest in zip(counts, nests, strict=True))
    cost = len(nodes([root for nest in nests for root in nest.roots], lambda x: x.type is INDEX))
    is_static = all(nest.space.count.known is not None for nest in nests)
    most = min(_MOST_HELD, _MOST_HELD_BY_ALL // dispatch.threads, _MOST_NODES // (cost + 1))
    if is_static and points <= most and dispatch.choices.uses("held-rows"):
        unroll = max(counts)
    else:
        most = min(_MOST_UNROLLED_POINTS, most // 2, _MOST_NODES // (cost * len(nests) + 1))
        widest = max(nest.space.width for nest in nests)
        default = even_unroll(max(counts), min(most // widest, _MOST_UNROLL))
        unroll = dispatch.choices.pick("batch-size", default, powers_of_two(1, 2 * default))
    return [
        nest if nest.is_sequential else nest._replace(unroll=even_unroll(count, unroll))
        for nest, count in zip(nests, counts, strict=True)
    ]


def _in_alternating_directions(nests: Sequence[RowNest]) -> list[RowNest]:
    """Starts each pass along a row where the last ended, since that part is still in the cache."""
    found, backwards = [], True
    for nest in nests:
        if nest.reducer or (nest.space.loops and nest.body.stores):
            backwards = not backwards and (nest.reducer is None or nest.reducer.takes_any_order)
        found.append(nest._replace(backwards=backwards))
    return found
