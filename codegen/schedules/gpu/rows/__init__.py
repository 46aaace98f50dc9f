"""Gives each row to a group of threads, for reductions fused with their consumers, as in softmax.

Separate kernels would read the row from memory once for each nest. Here an all-reduce leaves each
reduction's result in a register of every member, and a map is computed where it is read:

    for i, k:  top[i] = max(top[i], x[i, k])         each group i, each member m:
    for i, k:  y[i, k] = x[i, k] - top[i]      ->      held = x[i, m], x[i, m + members], ...
                                                       top = all_reduce(max(held))
                                                       y[i, m], y[i, m + members], ... = held - top

If a member's share fits in registers, the code has no loop, and each element is loaded once. A
longer row is read again from the cache. Only a result that is read out of order goes to memory.
"""

from collections.abc import Sequence

from refc.codegen.schedules.gpu.access.distribution import emit_unrolled_map
from refc.codegen.schedules.gpu.access.vectorization import inputs_of, preload
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.reduction.all_reduce import GroupReduction
from refc.codegen.schedules.gpu.reduction.thread_groups import ThreadGroup
from refc.codegen.schedules.gpu.rows.tiling import Reduced, RowNest, choose_tiling
from refc.codegen.schedules.loop_nest import accumulate, emit_loops
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ZERO, Accumulator, Loop, Scalar, nodes
from refc.lowering.analysis.grouping import Stage


def match(dispatch: GpuDispatch) -> Sequence[Stage]:
    return dispatch.stages


def emit(dispatch: GpuDispatch, stages: Sequence[Stage]) -> None:
    group, nests, in_memory = choose_tiling(dispatch, stages)
    row, exists = group.global_number(group.number)
    reduced, round = Point(dispatch.b), 0  # A split group begins a round wherever it must wait.
    for nest in nests:
        point = reduced.at_position(nest.row_loops, row, "i")
        if nest.body.parallel:
            _emit_along_row(group, point, nest, exists, round)
        else:
            results = _emit_once_a_row(group, point, nest, exists, round)
            reduced = reduced.at(list(results), list(results.values()))
            round += nest.reducer is not None
        if any(result in in_memory for result in nest.stage.results):
            dispatch.barrier()
            round += 1
    group.need_rounds(round + 1)


def _emit_along_row(
    group: ThreadGroup, point: Point, nest: RowNest, exists: Scalar, round: int
) -> None:
    """Emits a nest that has several results for each row."""
    b, body, space = point.b, nest.body, nest.space
    if not body.stores:
        return
    if body.steps:
        with b.when(group.in_round(round) & exists), group.over_members.loop("j", space.count) as j:
            emit_loops(space.points(point, j)[0], body)
        return
    with b.when(group.in_round(round)):
        point = _hoist_invariants(point, inputs_of(body.stores))
        with group.over_members.unrolled_loop(nest.unroll, space.count, nest.backwards) as steps:
            emit_unrolled_map(point, space, steps, body.stores, exists, reuses=True)


def _emit_once_a_row(
    group: ThreadGroup, point: Point, nest: RowNest, exists: Scalar, round: int
) -> dict[Scalar, Scalar]:
    """Emits a nest that has one result for each row. Returns the values that later nests read."""
    b, body, reducer, is_leader = point.b, nest.body, nest.reducer, group.member.eq(0)
    if reducer:
        reduction = GroupReduction(group, reducer, round=round)
        with b.when(group.in_round(round)):
            tile = [_hoist_invariants(point, reducer.terms)]
            reduction.accumulate(
                tile, nest.space, nest.unroll, reuses=True, backwards=nest.backwards
            )
        reduction.load_splits()
        [totals] = reduction.all_reduce()
        reduction.store_split(group.number, ZERO, totals, is_leader)
        point, round = reducer.finish(point, totals), round + 1
    elif body.steps:
        point = accumulate(point, body, ZERO, 1)
    if body.stores:
        with b.when(group.in_round(round) & exists & is_leader & group.split.eq(0)):
            point.store(body.stores)
    if not body.steps:
        return {}
    pairs = zip(nest.stage.results, point.evaluate(nest.stage.nest.accumulators), strict=True)
    return {Reduced(element_of(result), (), result): b.named(x, "reduced") for result, x in pairs}


def _hoist_invariants(point: Point, roots: Sequence[Scalar]) -> Point:
    """Computes the parts of `roots` that are the same all along the row, ahead of its loop."""
    varying: set[Scalar] = set()
    invariant: dict[Scalar, None] = {}
    for node in nodes(roots, point.bound.__contains__):
        if isinstance(node, Loop | Accumulator) or not varying.isdisjoint(node.args):
            varying.add(node)
            invariant.update((x, None) for x in node.args if x not in varying and x.args)
    parts = [node for node in invariant if node.type is not INDEX]
    [here] = preload([point], parts, reuses=True)
    return point.at(parts, [point.b.named(x, "each_row") for x in here.evaluate(parts)])


SCHEDULE = Schedule(DispatchKind.ROWS, match, emit, inner_switches=("held-rows",))
