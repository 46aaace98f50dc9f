"""The schedule for reductions fused with their consumers, such as softmax: a row at a time.

All the nests run on one row before the next begins, so their results stay in the cache.
"""

import math
from collections.abc import Sequence

from refc.codegen.schedules import loops
from refc.codegen.schedules.body import flatten
from refc.codegen.schedules.dispatch import Dispatch, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of, type_of
from refc.dialects.linalg.grouping import Stage, as_epilogue, shared_rows
from refc.dialects.scalar.expression import ZERO, product
from refc.dialects.tensor import sizes_of


def dimensions_of_rows(result: Value, loops: int) -> int:
    """How many leading dimensions that many loops index. A dimension of size 1 has no loop."""
    return [d for d, size in enumerate(type_of(result).shape) if size != 1][loops - 1] + 1


def emit(dispatch: Dispatch, stages: Sequence[Stage]) -> None:
    count = shared_rows(stages)
    for result in (result for stage in stages for result in stage.results):
        if result not in dispatch.pointers:
            row_dims = dimensions_of_rows(result, count)
            length = product(sizes_of(result)[row_dims:])
            dispatch.pointers[result] = dispatch.scratch(element_of(result), length, "row")
            dispatch.row_dims[result] = row_dims

    bodies = [flatten(dispatch, stage.nest, as_epilogue([stage]) or [], count) for stage in stages]
    schedules = [loops.choose(body, dispatch.machine) for body in bodies]
    sizes = list(map(size_of, stages[0].nest.parallel_loops[:count]))
    with dispatch.distribute(sizes, math.ceil(sum(s.cycles for s in schedules))) as row:
        for stage, body, schedule in zip(stages, bodies, schedules, strict=True):
            point = Point(dispatch.b).at(stage.nest.parallel_loops[:count], row)
            loops.emit_row(point, body, schedule, ZERO, size_of(schedule.vector_loop))
