"""Reduces cooperatively: a group of threads shares the steps of each result.

One thread for each result leaves a GPU idle when results are few, and reads with a stride when the
reduced loop is contiguous. This schedule also takes products of up to four rows, as in decoding.

    for i:                          each group i, each member m:
      for k in 0..n:         ->       for k in m..n step members:  partial += x[i, k]
        y[i] += x[i, k]               total = all_reduce(partial)    # shuffles, then shared memory
                                      if m == 0:  y[i] = total

A group takes a small tile of results if they share loads (`tiling.py`). With too few groups, each
is split over several workgroups, and a second round merges their totals (`thread_groups.py`).
"""

from refc.codegen.schedules.gpu.access.vectorization import inputs_of, preload, store_vectorized
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import RESIDENT_THREADS
from refc.codegen.schedules.gpu.reduction.all_reduce import GroupReduction
from refc.codegen.schedules.gpu.reduction.tiling import FEW_STEPS, choose_tiling
from refc.codegen.schedules.reducers import Reducer, reducer_of
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points
from refc.codegen.schedules.vectors import Point
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ONE, TRUE, ZERO, constant

# A short reduction gains only wide loads here, which are worth their code from so many points.
_MANY_POINTS = 4 * RESIDENT_THREADS


def match(dispatch: GpuDispatch) -> Reducer | None:
    body = dispatch.body
    steps, results = estimated_points(body.ordered), estimated_points(body.parallel)
    is_worth_it = steps > FEW_STEPS or steps * results >= _MANY_POINTS
    return reducer_of(body, body.stored) if is_worth_it else None


def emit(dispatch: GpuDispatch, reducer: Reducer) -> None:
    b, stores = dispatch.b, dispatch.body.stores
    tiles, group, steps, unroll = choose_tiling(dispatch, reducer)
    group.need_rounds(2)
    tile, exists = group.global_number(group.number)
    points = [tiles.point(Point(b), tile, constant(n)) for n in range(tiles.size)]
    reduction = GroupReduction(group, reducer, tiles.size)
    with b.when(group.in_round(0)):
        reduction.accumulate(points, steps, unroll)
    reduction.load_splits(group.split.eq(0))
    is_last_round = group.in_round(1) & group.split.eq(0)

    # The barriers stay outside the branches on the round, since PoCL miscompiles them inside.
    is_one_thread = group.size == 1 and group.splits is ONE
    if reduction.subgroups == 1 and (tiles.size == 1 or is_one_thread):
        totals, is_leader = reduction.all_reduce(), group.member.eq(0)
        reduction.store_split(group.number, ZERO, totals[0], is_leader)
        with b.when(is_last_round & exists & is_leader):
            points = list(map(reducer.finish, points, totals))
            store_vectorized(preload(points, inputs_of(stores)), stores)
        return
    # The workgroup's results are dealt out anew, one to a thread, so the epilogue is emitted once.
    reduction.publish()
    with dispatch.over_threads.loop("slot", group.in_workgroup * tiles.size) as slot:
        n = b.named(slot // group.in_workgroup, "i")
        number = b.named(slot % group.in_workgroup, "i")
        total, (tile, exists) = reduction.published(number, n), group.global_number(number)
        reduction.store_split(number, n, total, TRUE)
        with b.when(is_last_round & exists):
            reducer.finish(tiles.point(Point(b), tile, n), total).store(stores)


SCHEDULE = Schedule(DispatchKind.NEST, match, emit, switch="teams")
