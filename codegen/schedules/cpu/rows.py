"""The schedule for reductions fused with their consumers, such as softmax: a row at a time.

All the nests run on one row before the next begins, so their results stay in the cache.
"""

import math
from collections.abc import Sequence

from refc.codegen.schedules.body import Body, Element
from refc.codegen.schedules.cpu import loops
from refc.codegen.schedules.cpu.loops import LoopSchedule
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.dispatch import dimensions_of_rows
from refc.codegen.schedules.sizes import estimated_points, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import element_of
from refc.dialects.scalar.expression import ZERO, Index, loops_in, product, substitute
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.grouping import Stage, as_epilogue, shared_rows

_PREFETCH_BYTES = 2048  # at least: short rows are fetched several ahead


def emit(dispatch: CpuDispatch, stages: Sequence[Stage]) -> None:
    count = shared_rows(stages)
    for result in (result for stage in stages for result in stage.results):
        if result not in dispatch.pointers:
            row_dims = dimensions_of_rows(result, count)
            length = product(sizes_of(result)[row_dims:])
            dispatch.pointers[result] = dispatch.scratch(element_of(result), length, "row")
            dispatch.row_dims[result] = row_dims

    row_loops = [stage.nest.parallel_loops[:count] for stage in stages]
    bodies = [
        dispatch.flatten(stage.nest, as_epilogue([stage]) or [], fixed)
        for stage, fixed in zip(stages, row_loops, strict=True)
    ]
    schedules = [loops.choose(dispatch, body, f"nest{n}-") for n, body in enumerate(bodies)]
    ahead = _prefetches(dispatch, bodies, schedules, row_loops)
    sizes = list(map(size_of, row_loops[0]))
    with dispatch.distribute(sizes, math.ceil(sum(s.cycles for s in schedules))) as row:
        for n, (body, schedule) in enumerate(zip(bodies, schedules, strict=True)):
            point = Point(dispatch.b).prefetching(ahead[n]).at(row_loops[n], row)
            loops.emit_row(point, body, schedule, ZERO, size_of(schedule.vector_loop))


def _prefetches(
    dispatch: CpuDispatch,
    bodies: Sequence[Body],
    schedules: Sequence[LoopSchedule],
    row_loops: Sequence[list[Index]],
) -> list[list[Element]]:
    """For each nest, parts of later rows. The nests with the most work hide the wait best."""
    ahead: list[list[Element]] = [[] for _ in bodies]
    lines = {
        n: schedule.vector_loop
        for n, (body, schedule) in enumerate(zip(bodies, schedules, strict=True))
        if schedule.lanes > 1 and body.parallel + body.ordered == (schedule.vector_loop,)
    }
    places = {
        place.pointer: (n, place)
        for n in lines
        for place in loops.streamed(bodies[n], schedules[n])
        if loops_in(place.address) >= loops_in(*row_loops[n])
    }.values()
    row_bytes = sum(estimated_points([lines[n]]) * place.type.bytes for n, place in places)
    if not (places and row_loops[0]) or not dispatch.prefetches(
        estimated_points(row_loops[0]) * row_bytes
    ):
        return ahead
    for n, place in places:
        hosts = (m for m, line in lines.items() if size_of(line) is size_of(lines[n]))
        host = max(hosts, key=lambda m: schedules[m].cycles / (1 + len(ahead[m])))
        renamed = dict(zip([*row_loops[n], lines[n]], [*row_loops[host], lines[host]], strict=True))
        distance = _PREFETCH_BYTES // max(estimated_points([lines[n]]) * place.type.bytes, 1) + 1
        renamed[row_loops[n][-1]] += distance
        ahead[host].append(place.moved_to(substitute([place.address], renamed)[0]))
    return ahead
