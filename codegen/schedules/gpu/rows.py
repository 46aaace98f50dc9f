"""The schedule for reductions fused with their consumers, such as softmax: a team for each row.

The nests run one after another, with a barrier between. Their results stay in shared memory.
"""

from collections.abc import Sequence

from refc.codegen.schedules.body import Body, Element, flatten
from refc.codegen.schedules.gpu import points
from refc.codegen.schedules.gpu.runs import Runs
from refc.codegen.schedules.gpu.teams import Team, conclude, ordered_runs, parts_of
from refc.codegen.schedules.gpu.workgroups import Workgroups, estimated_points, power_of_two
from refc.codegen.schedules.rows import dimensions_of_rows
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of
from refc.dialects.linalg.grouping import Stage, as_epilogue, shared_rows
from refc.dialects.scalar.expression import ZERO, Index, Scalar, ceil_div, product, rewrite
from refc.dialects.tensor import sizes_of

_POINTS_PER_THREAD = 8


def emit(groups: Workgroups, stages: Sequence[Stage]) -> None:
    b, count = groups.b, shared_rows(stages)
    nests = [stage.nest for stage in stages]
    longest = max(estimated_points(n.parallel_loops[count:] + n.ordered_loops) for n in nests)
    groups.choose_threads()
    size = power_of_two(longest / _POINTS_PER_THREAD, 1, groups.threads)
    team = Team(groups, groups.choose_team_size(size))
    starts = _place_results(groups, stages, team)
    rows = Runs(tuple(nests[0].parallel_loops[:count]))
    groups.need_tasks(ceil_div(rows.count, team.count))
    number = b.named(groups.task * team.count + team.number, "row")
    is_active = number < rows.count

    def in_own_row(node: Scalar) -> Scalar:
        if isinstance(node, Element) and node.pointer in starts:
            return node.with_args((node.address + starts[node.pointer], node.guard))
        return node

    for position, stage in enumerate(stages):
        if position > 0 and team.size > 1:
            groups.barrier()
        body = flatten(
            groups, stage.nest, as_epilogue([stage]) or [], stage.nest.parallel_loops[:count]
        )
        [point] = Runs(tuple(stage.nest.parallel_loops[:count])).at(Point(b), number)
        body = body.with_roots(rewrite(body.roots, in_own_row))
        _emit_stage(team, point, body, is_active, f"nest{position}-")


def _place_results(groups: Workgroups, stages: Sequence[Stage], team: Team) -> dict[Value, Index]:
    """Gives memory to the results that stay inside. Returns where the team's shared rows start."""
    starts = {}
    room = groups.gpu.shared_bytes * 3 // 4  # the rest is for the teams' totals
    for result in (r for stage in stages for r in stage.results if r not in groups.pointers):
        element, skipped = element_of(result), dimensions_of_rows(result, shared_rows(stages))
        length = product(sizes_of(result)[skipped:]).known
        if length and element.bits >= 32 and length * team.count * element.bytes <= room:
            room -= length * team.count * element.bytes
            groups.pointers[result] = pointer = groups.shared(element, length * team.count, "row")
            groups.row_dims[result], starts[pointer] = skipped, team.number * length
        else:
            groups.pointers[result] = groups.scratch(element, product(sizes_of(result)), "between")
    return starts


def _emit_stage(team: Team, point: Point, body: Body, is_active: Scalar, prefix: str) -> None:
    b, choices = team.b, team.groups.choices
    if body.parallel or not parts_of(body):
        runs = points.runs_of(body).as_chosen(choices, prefix)
        with b.when(is_active), b.loop("j", team.member, runs.count, team.size) as number:
            points.emit_run(point, body, runs, number)
        return
    totals, runs = team.fresh(body), ordered_runs(body).as_chosen(choices, prefix)
    with b.when(is_active):
        team.add_up(point, body, totals, runs, (ZERO, runs.count))
    with team.merged(body, totals, is_active) as merged:
        conclude(point, body, merged)
