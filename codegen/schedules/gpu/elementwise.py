"""Gives each thread a few vectors of a nest's parallel points.

This is the schedule for maps, and the last resort for any other nest, whose ordered loops then run
in order within one thread. A map is bound by memory, so each thread loads 16 bytes at a time, and
has several such loads in flight if there is enough work to fill the device anyway:

    for i in 0..n:                  each thread:
      y[i] = f(x[i])        ->        i = 4 * (task * 2 * threads + thread);  j = i + 4 * threads
                                      a, b = x[i : i + 4], x[j : j + 4]
                                      y[i : i + 4], y[j : j + 4] = f(a), f(b)
"""

from dataclasses import replace

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu.access.coalescing import (
    WIDEST_VECTOR,
    IterationSpace,
    best_width,
    contiguous_last,
    dominant_accesses,
    widest_worthwhile,
)
from refc.codegen.schedules.gpu.access.distribution import (
    CyclicDistribution,
    Iteration,
    emit_unrolled_map,
)
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import RESIDENT_THREADS, VECTOR_BYTES
from refc.codegen.schedules.gpu.rounding import powers_of_two
from refc.codegen.schedules.loop_nest import emit_loops
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, points_in, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import INDEX
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import TRUE, ZERO, Loop, ceil_div, loops_in, nodes
from refc.dialects.scalar.indices import ravel

_BYTES_IN_FLIGHT = 2 * VECTOR_BYTES  # A thread loads so much at once, to cover memory's latency.
_MOST_UNROLL = 8
_MOST_NODES = 600  # This bounds the code: a formula's size, times the points that repeat it.
_FEWEST_FOR_A_TAIL = 4 * WIDEST_VECTOR  # A shorter loop is not worth a tail after its vectors.


def match(dispatch: GpuDispatch) -> Body:
    return _collapsed(dispatch.body)


def emit(dispatch: GpuDispatch, body: Body) -> None:
    dispatch.choose_threads(range(1, dispatch.gpu.threads + 1))
    b, threads = dispatch.b, dispatch.threads
    space = _space_of(body).tuned(dispatch.choices, widest_worthwhile(body.parallel))
    unroll = _choose_unroll(dispatch, body, space)
    if unroll > 1 and len(space.loops) > 1 and space.sizes[-1].known is None:
        _emit_within_rows(dispatch, body, space, unroll)
        return
    dispatch.need_tasks(ceil_div(space.count, unroll * threads))
    start = b.named(dispatch.task * unroll * threads, "start")
    first = start + dispatch.thread
    with b.when(first < space.count):
        if body.ordered or body.steps:
            emit_loops(Point(b).at_position(space.loops, first, "i"), body)
        else:
            last_start = (space.count - 1) // (unroll * threads) * unroll * threads
            _, *later = dispatch.over_threads.iterations(
                start, unroll, space.count, last_start.known
            )
            emit_unrolled_map(Point(b), space, [Iteration(first, TRUE), *later], body.stores)
    # The first workgroup takes the points that are too few for a last vector.
    if (tail := points_in(space.loops[-1:]) % space.width).known != 0:
        with b.when(dispatch.task.eq(0)), b.loop("k", dispatch.thread, tail, threads) as k:
            Point(b).at(space.loops, [space.count * space.width + k]).store(body.stores)


def _emit_within_rows(
    dispatch: GpuDispatch, body: Body, space: IterationSpace, unroll: int
) -> None:
    """Keeps a thread's vectors in one row, so that it divides by the dynamic sizes only once."""
    b, outer, row = dispatch.b, space.loops[:-1], IterationSpace(space.loops[-1:], space.width)
    threads_in_row = ceil_div(row.count, unroll)
    threads_in_all = points_in(outer) * threads_in_row
    dispatch.need_tasks(ceil_div(threads_in_all, dispatch.threads))
    number = b.named(dispatch.global_thread, "number")
    with b.when(number < threads_in_all):
        row_number = b.named(number // threads_in_row, "row")
        point = Point(b).at_position(outer, row_number, "i")
        member = b.named(number - row_number * threads_in_row, "member")
        along = CyclicDistribution(b, member, threads_in_row, has_small_stride=False)
        emit_unrolled_map(point, row, along.iterations(ZERO, unroll, row.count, None), body.stores)


def _collapsed(body: Body) -> Body:
    """Merges loops of dynamic sizes into one, if only their row-major position is ever used."""
    loops = body.parallel
    if len(loops) < 2 or points_in(loops).known is not None or body.ordered:
        return body
    flat = Loop(INDEX, (), max(loops_in(*loops)) + 1, points_in(loops))
    merged = body.substituted({ravel(loops, map(size_of, loops)): flat})
    return body if loops_in(*loops) & loops_in(*merged.roots) else replace(merged, parallel=(flat,))


def _space_of(body: Body) -> IterationSpace:
    """Vectorises a map. The vectors of a single loop need not divide it, as a tail follows."""
    loops = contiguous_last(body.parallel, body.roots)
    if body.ordered or body.steps:
        return IterationSpace(loops)
    if len(loops) == 1 and estimated_points(loops) > _FEWEST_FOR_A_TAIL:
        return IterationSpace(loops, best_width(loops[0], body.roots, WIDEST_VECTOR))
    return IterationSpace.vectorized(loops, body.roots, WIDEST_VECTOR)


def _choose_unroll(dispatch: GpuDispatch, body: Body, space: IterationSpace) -> int:
    """Returns how many vectors a thread takes. It takes several only if the GPU is full anyway."""
    values = [store.value for store in body.stores]
    updates_in_place = not {store.place for store in body.stores}.isdisjoint(nodes(values))
    if body.ordered or body.steps or updates_in_place:
        return 1
    loaded_bytes = space.width * sum(x.type.bytes for x in dominant_accesses(values))
    limits = [
        _MOST_UNROLL,
        _BYTES_IN_FLIGHT // loaded_bytes if loaded_bytes else 1,
        _MOST_NODES // (space.width * len(nodes(body.roots))),
    ]
    if space.count.known is not None:
        limits.append(space.count.known // RESIDENT_THREADS)
    most = min(_MOST_UNROLL, (space.count.known or RESIDENT_THREADS) // dispatch.threads)
    return dispatch.choices.pick("batch-size", max(min(limits), 1), powers_of_two(1, most))


SCHEDULE = Schedule(DispatchKind.NEST, match, emit)
