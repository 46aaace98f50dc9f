"""This module emits a body's loops as they are written, with at most one of them vectorised."""

from contextlib import ExitStack

from refc.codegen.schedules.accumulation import accumulate
from refc.codegen.schedules.body import Body
from refc.codegen.schedules.sizes import size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.scalar.expression import ZERO, Index


def emit_loops(
    point: Point,
    body: Body,
    vector_loop: Index = ZERO,
    lanes: int = 1,
    bounds: tuple[Index, Index] | None = None,
) -> None:
    """Emits those of the body's loops that `point` has not bound, and the stores inside them.

    If `vector_loop` is a parallel loop, `bounds` may limit it to a start and a stop.
    """
    start, stop = bounds or (ZERO, size_of(vector_loop))
    around_stores = body.parallel if body.steps else body.parallel + body.ordered
    with ExitStack() as nesting:
        for loop in [x for x in around_stores if x is not vector_loop and x not in point.bound]:
            point = point.at([loop], [nesting.enter_context(point.b.loop("k", 0, size_of(loop)))])
        is_parallel = vector_loop in body.parallel
        for here in point.along(vector_loop, start, stop, lanes) if is_parallel else [point]:
            if body.steps:
                here = accumulate(here, body, vector_loop, lanes)
            else:
                here.prefetch()
            here.store(body.stores)
