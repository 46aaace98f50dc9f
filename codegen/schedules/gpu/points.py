"""The schedule for maps, and for all else with enough parallel points: a thread for each run."""

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu.runs import Runs, contiguous_last, read_by
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.codegen.schedules.loops import LoopSchedule, emit_row
from refc.codegen.schedules.vectors import Point
from refc.dialects.scalar.expression import ZERO, Index, ceil_div


def emit(groups: Workgroups, body: Body) -> None:
    groups.choose_threads(range(1, groups.gpu.threads + 1))
    runs = runs_of(body).as_chosen(groups.choices)
    groups.need_tasks(ceil_div(runs.count, groups.threads))
    number = groups.b.named(groups.task * groups.threads + groups.thread, "number")
    with groups.b.when(number < runs.count):
        emit_run(Point(groups.b), body, runs, number)


def runs_of(body: Body) -> Runs:
    loops = contiguous_last(body.parallel, body.roots)
    return Runs(loops) if body.ordered or body.steps else Runs.widest(loops, body.roots)


def emit_run(point: Point, body: Body, runs: Runs, number: Index) -> None:
    points = runs.at(point, number, read_by(body.stores))
    if runs.length > 1:
        runs.store(points, body.stores)
    else:
        emit_row(points[0], body, LoopSchedule(ZERO, 1, 0), ZERO, ZERO)
