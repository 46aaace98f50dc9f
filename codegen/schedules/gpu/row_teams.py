"""Divides nests that share rows among teams: their size, their runs, and where results are kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from refc.codegen.schedules.body import Body, Element
from refc.codegen.schedules.dispatch import dimensions_of_rows
from refc.codegen.schedules.gpu.accesses import WIDEST_BYTES
from refc.codegen.schedules.gpu.folds import Fold, fold_of
from refc.codegen.schedules.gpu.runs import (
    LONGEST_RUN,
    Runs,
    contiguous_last,
    longest_for,
)
from refc.codegen.schedules.gpu.shares import even_batches
from refc.codegen.schedules.gpu.teams import Team
from refc.codegen.schedules.gpu.workgroups import (
    BUSY_THREADS,
    USUAL_SHARED_BYTES,
    Workgroups,
    power_of_two,
    powers_of_two,
)
from refc.codegen.schedules.sizes import estimate, estimated_points, points_in, size_of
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
from refc.lowering.analysis.grouping import Stage, as_epilogue, recomputed, shared_rows

_POINTS_PER_MEMBER = 16  # by default, and more only if the team can grow no further
_MOST_HELD = 64  # points of a member. With more, the code outgrows the cache of instructions.
_MOST_HELD_BY_ALL = 50 << 10  # of a workgroup, whose registers are 64 Ki words
_HELD_BY_MANY = 48  # so that 1,024 threads fit: in two workgroups, one loads as the other computes
_FEW_ROWS = 64
_TOTAL_BYTES = 8  # of shared memory that an accumulator may take for each thread
_MOST_NODES = 4000  # of all formulas, times the points at which a member repeats them
_LARGEST_BATCH, _POINTS_IN_A_BATCH = 16, 32  # in a loop


@dataclass(frozen=True, eq=False, repr=False)
class Reduced(Scalar):
    """This row's element of a reduction's result."""

    tensor: Value


class RowNest(NamedTuple):
    stage: Stage
    body: Body
    fold: Fold | None  # if the team shares a reduction to one element
    row_loops: tuple[Index, ...]
    runs: Runs = Runs(())  # that the team shares
    batch: int = 1  # of runs
    backwards: bool = False

    @property
    def is_batched(self) -> bool:
        """Or else one thread takes all the steps of each result."""
        return self.fold is not None or not self.body.steps

    @property
    def roots(self) -> Sequence[Scalar]:
        """What is computed at each point of the runs."""
        return self.fold.terms if self.fold else [*self.body.steps, *self.body.stored]


class Division(NamedTuple):
    team: Team
    nests: list[RowNest]
    in_memory: list[Value]  # the results that later nests read out of order


def divide(groups: Workgroups, stages: Sequence[Stage]) -> Division:
    count = shared_rows(stages)
    stages = _with_results_in_registers(recomputed(stages, count), count)
    rows = Runs(tuple(stages[0].nest.parallel_loops[:count]))
    size = groups.choose_team_size(_team_size(groups, stages, count), rows.count)
    if groups.threads > groups.gpu.threads:
        groups.resident = groups.most_threads // groups.threads
    read = {x.tensor for stage in stages for x in reads_in(*stage.nest.roots)}
    in_memory = [result for stage in stages for result in stage.results if result in read]
    starts = _place_results(groups, stages, count, in_memory, size)

    # With no barrier between them, C may reorder a store of words and a load of their parts.
    longest = 1 if in_memory and groups.threads == 1 else LONGEST_RUN
    nests = [_nest_of(groups, stage, count, starts, longest) for stage in stages]
    nests = _in_batches(groups, _with_common_runs(groups, nests, rows), size)
    nests = _to_and_fro(nests)
    batches = ONE
    # A split team cannot keep a row in shared memory, or take a whole row's steps in order.
    if not starts and all(nest.is_batched or nest.body.parallel for nest in nests):
        for nest in nests:
            batches = maximum(batches, ceil_div(nest.runs.count, size * nest.batch))
    return Division(Team(groups, size, rows.count, batches), nests, in_memory)


def _with_results_in_registers(stages: Sequence[Stage], count: int) -> list[Stage]:
    """The reductions to one element for each row are no longer read from memory."""
    single = {r for x in stages if len(x.nest.parallel_loops) == count for r in x.results}

    def change(node: Scalar) -> Scalar:
        if isinstance(node, Read) and node.tensor in single:
            return Reduced(node.type, (), node.tensor)
        return node

    return [x._replace(nest=x.nest.with_roots(rewrite(x.nest.roots, change))) for x in stages]


def _team_size(groups: Workgroups, stages: Sequence[Stage], count: int) -> int:
    nests = [stage.nest for stage in stages]
    lengths = [points_in(x.parallel_loops[count:] + x.ordered_loops).known for x in nests]
    if None in lengths:
        return WARP
    length = max(filter(None, lengths), default=1)
    rows = estimated_points(nests[0].parallel_loops[:count])
    if length > _HELD_BY_MANY * groups.gpu.threads and rows >= _FEW_ROWS:
        # With fewer rows under way at once, one that is not held may still be in the cache.
        return power_of_two(length / _HELD_BY_MANY, 1, groups.most_threads)
    each = min(max(rows * length / (4 * BUSY_THREADS), 4), _POINTS_PER_MEMBER)
    size = power_of_two(length / each, 1, groups.gpu.threads)
    # Half as many members with more runs each may leave fewer of them idle in the last turn.
    run = WIDEST_BYTES // min((x.type.bytes for x in reads_in(*nests[0].roots)), default=4)
    whole, half = (-(-length // (n * run)) * n for n in (size, max(size // 2, 1)))
    return size // 2 if each == _POINTS_PER_MEMBER and 8 * half < 7 * whole else size


def _place_results(
    groups: Workgroups, stages: Sequence[Stage], count: int, results: Sequence[Value], size: int
) -> dict[Value, Index]:
    """Gives memory to those that have none. Returns where the team's shared rows start."""
    starts, teams = {}, groups.threads // size
    totals = sum(_TOTAL_BYTES * len(stage.nest.initial) for stage in stages) * groups.threads
    room = min(groups.gpu.shared_bytes - totals, USUAL_SHARED_BYTES // 2)
    for result in (result for result in results if result not in groups.pointers):
        element, skipped = element_of(result), dimensions_of_rows(result, count)
        length = product(sizes_of(result)[skipped:]).known
        if length and element.bits >= 32 and length * teams * element.bytes <= room:
            room -= length * teams * element.bytes
            groups.pointers[result] = pointer = groups.shared(element, length * teams, "row")
            groups.row_dims[result], starts[pointer] = skipped, groups.thread // size * length
        else:
            groups.pointers[result] = groups.scratch(element, product(sizes_of(result)), "between")
    return starts


def _nest_of(
    groups: Workgroups, stage: Stage, count: int, starts: Mapping[Value, Index], longest: int
) -> RowNest:
    def in_own_row(node: Scalar) -> Scalar:
        if isinstance(node, Element) and node.pointer in starts:
            return node.with_args((node.address + starts[node.pointer], node.guard))
        return node

    row_loops = tuple(stage.nest.parallel_loops[:count])
    body = groups.flatten(stage.nest, as_epilogue([stage]) or [], row_loops)
    body = body.with_roots(rewrite(body.roots, in_own_row))
    fold = None if body.parallel else fold_of(body, stage.nest.accumulators)
    nest = RowNest(stage, body, fold, row_loops)
    loops = contiguous_last(body.ordered if fold else body.parallel, nest.roots)
    return nest._replace(runs=Runs.widest(loops, nest.roots, longest if nest.is_batched else 1))


def _with_common_runs(groups: Workgroups, nests: Sequence[RowNest], rows: Runs) -> list[RowNest]:
    """Nests along the same length take the same runs, so that a member meets its own elements."""
    alike: dict[Index, list[int]] = {}
    for n, nest in enumerate(nests):
        if nest.runs.loops and nest.is_batched:
            alike.setdefault(size_of(nest.runs.loops[-1]), []).append(n)
    found = list(nests)
    for members in alike.values():
        runs = {n: nests[n].runs for n in members}
        widest = min((x.length for x in runs.values() if x.length > 1), default=1)
        most = longest_for(rows.loops + runs[members[0]].loops)
        chosen = (
            Runs(x.loops, widest).as_chosen(groups.choices, f"nest{n}-", most)
            for n, x in runs.items()
        )
        length = min([x.length for x in chosen])
        for n in members:
            found[n] = nests[n]._replace(runs=Runs(runs[n].loops, length))
    return found


def _to_and_fro(nests: Sequence[RowNest]) -> list[RowNest]:
    """Each pass along a row starts where the last ended, since that part is still in the cache."""
    found, backwards = [], True
    for nest in nests:
        if nest.fold or (nest.runs.loops and nest.body.stores):
            backwards = not backwards and (nest.fold is None or nest.fold.takes_any_order)
        found.append(nest._replace(backwards=backwards))
    return found


def _in_batches(groups: Workgroups, nests: Sequence[RowNest], size: int) -> list[RowNest]:
    """If it can hold them, a member takes all its runs in one batch."""
    turns = [-(-estimate(nest.runs.count) // size) for nest in nests]
    points = max(n * nest.runs.length for n, nest in zip(turns, nests, strict=True))
    cost = len(nodes([root for nest in nests for root in nest.roots], lambda x: x.type is INDEX))
    is_static = all(nest.runs.count.known is not None for nest in nests)
    most = min(_MOST_HELD, _MOST_HELD_BY_ALL // groups.threads, _MOST_NODES // (cost + 1))
    if is_static and points <= most and groups.choices.uses("held-rows"):
        batch = max(turns)
    else:
        most = min(_POINTS_IN_A_BATCH, most // 2, _MOST_NODES // (cost * len(nests) + 1))
        longest = max(nest.runs.length for nest in nests)
        default = even_batches(max(turns), min(most // longest, _LARGEST_BATCH))
        batch = groups.choices.pick("batch-size", default, powers_of_two(1, 2 * default))
    sizes = (even_batches(n, batch) for n in turns)
    return [x._replace(batch=n if x.is_batched else 1) for x, n in zip(nests, sizes, strict=True)]
