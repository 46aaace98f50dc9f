"""The schedule for maps, and for all else with enough parallel points: a thread for a few runs."""

from dataclasses import replace

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu.accesses import WIDEST_BYTES
from refc.codegen.schedules.gpu.runs import (
    LONGEST_RUN,
    Runs,
    best_length,
    contiguous_last,
    longest_for,
    streamed,
)
from refc.codegen.schedules.gpu.shares import Share, Turn, store_batch
from refc.codegen.schedules.gpu.workgroups import FULL_THREADS, Workgroups, powers_of_two
from refc.codegen.schedules.loop_nest import emit_loops
from refc.codegen.schedules.sizes import estimated_points, points_in, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import INDEX
from refc.dialects.scalar.expression import TRUE, ZERO, Loop, ceil_div, constant, loops_in, nodes
from refc.dialects.scalar.indices import ravel

_BYTES_IN_FLIGHT = 2 * WIDEST_BYTES  # for each thread, to cover the latency of memory
_LARGEST_BATCH = 8
_MOST_NODES = 600  # of a formula, times the points at which a thread repeats it


def emit(groups: Workgroups, body: Body) -> None:
    b, body = groups.b, _flattened(body)
    groups.choose_threads(range(1, groups.gpu.threads + 1))
    runs = _runs_of(body)
    runs = runs.as_chosen(groups.choices, most=longest_for(body.parallel))
    size = _choose_batch(groups, body, runs)
    if size > 1 and len(runs.loops) > 1 and runs.sizes[-1].known is None:
        _emit_within_rows(groups, body, runs, size)
        return
    groups.need_tasks(ceil_div(runs.count, size * groups.threads))
    start = b.named(groups.task * size * groups.threads, "start")
    with b.when(start + groups.thread < runs.count):
        if body.ordered or body.steps:
            [point] = runs.points(Point(b), start + groups.thread)
            emit_in_order(point, body)
        else:
            last = (runs.count - 1) // (size * groups.threads) * size * groups.threads
            share = Share(groups.thread, constant(groups.threads))
            later = share.batch(start, size, runs.count, last.known)[1:]
            store_batch(Point(b), runs, [Turn(start + groups.thread, TRUE), *later], body.stores)
    if (left_over := points_in(runs.loops[-1:]) % runs.length).known != 0:
        with b.when(groups.task.eq(0)), b.loop("k", groups.thread, left_over, groups.threads) as k:
            Point(b).at(runs.loops, [runs.count * runs.length + k]).store(body.stores)


def _emit_within_rows(groups: Workgroups, body: Body, runs: Runs, size: int) -> None:
    """A thread's runs are in one row, so that it divides by the dynamic sizes only once."""
    b, rows, row = groups.b, Runs(runs.loops[:-1]), Runs(runs.loops[-1:], runs.length)
    members = ceil_div(row.count, size)
    groups.need_tasks(ceil_div(rows.count * members, groups.threads))
    number = b.named(groups.task * groups.threads + groups.thread, "number")
    with b.when(number < rows.count * members):
        [point] = rows.points(Point(b), place := b.named(number // members, "row"))
        share = Share(b.named(number - place * members, "member"), members, is_narrow=False)
        store_batch(point, row, share.batch(ZERO, size, row.count, None), body.stores)


def emit_in_order(point: Point, body: Body) -> None:
    """One thread runs the loops that `point` leaves open."""
    emit_loops(point, body)


def _flattened(body: Body) -> Body:
    """Merges loops of dynamic sizes into one, if only their row-major position is ever used."""
    loops = body.parallel
    if len(loops) < 2 or points_in(loops).known is not None or body.ordered:
        return body
    flat = Loop(INDEX, (), max(loops_in(*loops)) + 1, points_in(loops))
    merged = body.substituted({ravel(loops, map(size_of, loops)): flat})
    return body if loops_in(*loops) & loops_in(*merged.roots) else replace(merged, parallel=(flat,))


def _runs_of(body: Body) -> Runs:
    """The runs of a single loop need not divide it."""
    loops = contiguous_last(body.parallel, body.roots)
    if body.ordered or body.steps:
        return Runs(loops)
    if len(loops) == 1 and estimated_points(loops) > 4 * LONGEST_RUN:
        return Runs(loops, best_length(loops[0], body.roots, LONGEST_RUN))
    return Runs.widest(loops, body.roots, LONGEST_RUN)


def _choose_batch(groups: Workgroups, body: Body, runs: Runs) -> int:
    """How many runs a thread takes. It takes several only if the GPU is full anyway."""
    updates_in_place = not set(body.stored[::2]).isdisjoint(nodes(body.stored[1::2]))
    if body.ordered or body.steps or updates_in_place:
        return 1
    reads = streamed([store.value for store in body.stores])
    run_bytes = runs.length * sum(x.type.bytes for x in reads) or _BYTES_IN_FLIGHT
    limits = [_BYTES_IN_FLIGHT // run_bytes, _MOST_NODES // (runs.length * len(nodes(body.roots)))]
    if runs.count.known is not None:
        limits.append(runs.count.known // FULL_THREADS)
    default = max(min(*limits, _LARGEST_BATCH), 1)
    most = min(_LARGEST_BATCH, (runs.count.known or FULL_THREADS) // groups.threads)
    return groups.choices.pick("batch-size", default, powers_of_two(1, most))
