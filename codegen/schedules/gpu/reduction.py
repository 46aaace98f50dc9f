"""The schedule for long reductions and for matrix-vector products: a team for each result.

Where that leaves most of a GPU idle, several workgroups share each result. They leave their
totals in scratch memory, and a second round merges those.
"""

import math
from typing import NamedTuple

from refc.codegen.machine import Gpu
from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu.runs import Runs, contiguity, contiguous_last
from refc.codegen.schedules.gpu.teams import Team, conclude, ordered_runs, parts_of
from refc.codegen.schedules.gpu.workgroups import (
    BUSY_THREADS,
    Workgroups,
    estimated_points,
    points_in,
    power_of_two,
)
from refc.codegen.schedules.vectors import Point
from refc.dialects.scalar.expression import (
    ONE,
    apply,
    ceil_div,
    clamp,
    constant,
    maximum,
    minimum,
)
from refc.dialects.workgroup import WARP

_SHORT = 32  # steps that one thread may as well take alone
_MOST_PIECES = 512


class Teams(NamedTuple):
    size: int
    is_spread: bool  # neighbouring results, not neighbouring steps, lie together in memory


def choose(body: Body, gpu: Gpu) -> Teams | None:
    steps, results = estimated_points(body.ordered), estimated_points(body.parallel)
    if not parts_of(body) or steps <= _SHORT:
        return None
    along, across = (
        max((contiguity(loop, body.steps) for loop in loops), default=-math.inf)
        for loops in (body.ordered, body.parallel)
    )
    if along >= across:
        return Teams(power_of_two(steps / 8, 2, gpu.threads), is_spread=False)
    if results >= BUSY_THREADS:
        return None
    return Teams(gpu.threads // power_of_two(results, 1, WARP), is_spread=True)


def emit(groups: Workgroups, body: Body, teams: Teams) -> None:
    groups.choose_threads()
    # Spread teams keep their count in a smaller workgroup, so that their reads stay together.
    size = teams.size * groups.threads // groups.gpu.threads if teams.is_spread else teams.size
    b, team = groups.b, Team(groups, groups.choose_team_size(size), teams.is_spread)
    runs = ordered_runs(body).as_chosen(groups.choices)
    results, steps = Runs(contiguous_last(body.parallel, body.steps)), runs.count
    blocks = maximum(ceil_div(results.count, team.count), 1)
    idle = constant(4 * BUSY_THREADS) // (blocks * groups.threads)
    pieces = clamp(minimum(idle, steps // (_SHORT * team.size)), 1, _MOST_PIECES)
    if points_in(body.ordered).known in range(4 * _SHORT * team.size):
        pieces = ONE
    groups.need_tasks(blocks * pieces)
    number = b.named(groups.task // pieces * team.count + team.number, "number")
    piece, length = groups.task % pieces, ceil_div(steps, pieces)
    is_active, parts = number < results.count, parts_of(body)

    def point() -> Point:
        return results.at(Point(b), number)[0]

    # The barriers stay outside the branches on the round, since PoCL miscompiles them inside.
    totals = team.fresh(body)
    works = is_active if pieces is ONE else is_active & groups.round.eq(0)
    with b.when(works):
        span = piece * length, minimum((piece + 1) * length, steps)
        team.add_up(point(), body, totals, runs, span)
    if pieces is ONE:
        with team.merged(body, totals, works) as merged:
            conclude(point(), body, merged)
        return

    groups.rounds = constant(2)
    partial = [groups.scratch(term.type, results.count * pieces, "partial") for _, term in parts]
    with team.merged(body, totals, works) as merged:
        for pointer, value in zip(partial, merged, strict=True):
            b.store(pointer, piece * results.count + number, value)
    with b.when(groups.round.eq(1) & is_active & piece.eq(0) & team.member.eq(0)):
        totals = team.fresh(body)
        with b.loop("piece", 0, pieces) as other:
            for (op, _), total, pointer in zip(parts, totals, partial, strict=True):
                total.set(apply(op, total.get(), b.load(pointer, other * results.count + number)))
        conclude(point(), body, [total.get() for total in totals])
