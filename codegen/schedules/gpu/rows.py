"""The schedule for reductions fused with their consumers, such as softmax: a team for each row.

A reduction leaves its result in a register of every member. A map is computed where it is read.
If a member can hold its share of the row, that costs nothing: the code has no loop, so each
element is loaded once, and each formula that comes again is the same value. A longer row is read
again from the cache for each nest. Only a result that is read out of order goes through memory.
"""

from collections.abc import Sequence

from refc.codegen.schedules.accumulation import accumulate
from refc.codegen.schedules.gpu.accesses import with_loads
from refc.codegen.schedules.gpu.points import emit_in_order
from refc.codegen.schedules.gpu.row_teams import Reduced, RowNest, divide
from refc.codegen.schedules.gpu.runs import Runs, read_by
from refc.codegen.schedules.gpu.shares import store_batch
from refc.codegen.schedules.gpu.tallies import Tally
from refc.codegen.schedules.gpu.teams import Team
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.scalar.expression import (
    ZERO,
    Accumulator,
    Loop,
    Scalar,
    nodes,
)
from refc.lowering.analysis.grouping import Stage


def emit(groups: Workgroups, stages: Sequence[Stage]) -> None:
    team, nests, in_memory = divide(groups, stages)
    place, is_wanted = team.place(team.number)
    reduced, round = Point(groups.b), 0  # a split team begins a round wherever it must wait
    for nest in nests:
        [point] = Runs(nest.row_loops).points(reduced, place)
        if nest.body.parallel:
            _emit_wide(team, point, nest, is_wanted, round)
        else:
            results = _emit_single(team, point, nest, is_wanted, round)
            reduced = reduced.at(list(results), list(results.values()))
            round += nest.fold is not None
        if any(result in in_memory for result in nest.stage.results):
            groups.barrier()
            round += 1
    team.need_rounds(round + 1)


def _hoisted(point: Point, roots: Sequence[Scalar]) -> Point:
    """Computes the parts of `roots` that are the same all along the row."""
    varying: set[Scalar] = set()
    fixed: dict[Scalar, None] = {}
    for node in nodes(roots, point.bound.__contains__):
        if isinstance(node, Loop | Accumulator) or not varying.isdisjoint(node.args):
            varying.add(node)
            fixed.update((x, None) for x in node.args if x not in varying and x.args)
    parts = [node for node in fixed if node.type is not INDEX]
    [here] = with_loads([point], parts, remembers=True)
    return point.at(parts, [point.b.named(x, "each_row") for x in here.evaluate(parts)])


def _emit_wide(team: Team, point: Point, nest: RowNest, is_wanted: Scalar, round: int) -> None:
    """A nest with several results for each row."""
    b, body, runs = team.b, nest.body, nest.runs
    if not body.stores:
        return
    if body.steps:
        turns = team.groups.each("j", runs.count, team.share.first, team.share.stride)
        with b.when(team.in_round(round) & is_wanted), turns as j:
            emit_in_order(runs.points(point, j)[0], body)
        return
    with b.when(team.in_round(round)):
        point = _hoisted(point, read_by(body.stores))
        with team.share.batches(b, nest.batch, runs.count, nest.backwards) as batch:
            store_batch(point, runs, batch, body.stores, is_wanted, remembers=True)


def _emit_single(
    team: Team, point: Point, nest: RowNest, is_wanted: Scalar, round: int
) -> dict[Scalar, Scalar]:
    """A nest with one result for each row. Gives the values for the later nests to read."""
    b, stage, body, fold, is_first = team.b, nest.stage, nest.body, nest.fold, team.member.eq(0)
    here = point
    if fold:
        tally = Tally(team, fold, round=round)
        with b.when(team.in_round(round)):
            bundle = [_hoisted(point, fold.terms)]
            tally.add_up(bundle, nest.runs, nest.batch, remembers=True, backwards=nest.backwards)
        tally.take_pieces()
        [totals] = tally.merged()
        tally.leave_piece(team.number, ZERO, totals, is_first)
        here, round = fold.concluded(point, totals), round + 1
    elif body.steps:
        here = accumulate(point, body, ZERO, 1)
    if body.stores:
        with b.when(team.in_round(round) & is_wanted & is_first & team.piece.eq(0)):
            here.store(body.stores)
    if not body.steps:
        return {}
    results = here.evaluate(stage.nest.accumulators)
    held = [Reduced(element_of(result), (), result) for result in stage.results]
    return dict(zip(held, (b.named(x, "reduced") for x in results), strict=True))
