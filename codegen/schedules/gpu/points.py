"""The plainest schedule: a thread for each point of the parallel loops."""

from collections.abc import Sequence

from refc.codegen.schedules.body import Body, flatten
from refc.codegen.schedules.dispatch import size_of, unravel
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.codegen.schedules.loops import LoopSchedule, emit_row
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import element_of
from refc.dialects.linalg.grouping import Stage, as_epilogue
from refc.dialects.scalar.expression import ZERO, ceil_div, constant, product
from refc.dialects.tensor import sizes_of


def emit(groups: Workgroups, body: Body) -> None:
    b, sizes = groups.b, list(map(size_of, body.parallel))
    groups.need_tasks(ceil_div(product(sizes), groups.threads))
    position = b.named(groups.task * groups.threads + groups.thread, "position")
    with b.when(position < product(sizes)):
        point = Point(b).at(body.parallel, [b.named(i, "i") for i in unravel(position, sizes)])
        emit_row(point, body, LoopSchedule(ZERO, 1, 0), ZERO, ZERO)


def emit_stages(groups: Workgroups, stages: Sequence[Stage]) -> None:
    """Each nest is a round, and their results pass through scratch memory."""
    for result in (result for stage in stages for result in stage.results):
        if result not in groups.pointers:
            count = product(sizes_of(result))
            groups.pointers[result] = groups.scratch(element_of(result), count, "between")
    groups.rounds = constant(len(stages))
    for number, stage in enumerate(stages):
        with groups.b.when(groups.round.eq(number)):
            emit(groups, flatten(groups, stage.nest, as_epilogue([stage]) or []))
