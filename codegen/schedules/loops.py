"""The schedule for maps, reductions and scatters: plain loops, one of them in vectors."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from refc.codegen.machine import Machine
from refc.codegen.schedules.accumulation import accumulate
from refc.codegen.schedules.body import Body, elements_in, stride
from refc.codegen.schedules.dispatch import TASK_CYCLES, Dispatch, estimate, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import INDEX
from refc.dialects.linalg.nest import combiners
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Apply,
    Index,
    Scalar,
    ceil_div,
    maximum,
    minimum,
    nodes,
    product,
)
from refc.dialects.scalar.primitives import PRIMITIVES

_CHAINS = 4  # independent accumulators, to hide the latency of each addition


@dataclass(frozen=True)
class LoopSchedule:
    vector_loop: Index  # ZERO for none
    lanes: int
    cycles: float  # an estimate for the whole body


def choose(body: Body, machine: Machine) -> LoopSchedule:
    """Vectorises the loop along which the most accesses are contiguous."""
    types = [node.type for node in nodes(body.roots) if node.type is not INDEX]
    lanes = min(map(machine.lanes, types), default=1)
    reorderable = body.ordered if body.steps and combiners(body.steps) else ()
    options = [_costed(body, loop, lanes) for loop in reversed(body.parallel + reorderable)]
    best = min([*options, _costed(body, ZERO, 1)], key=lambda option: option.cycles)
    if not body.steps or best.lanes == 1:
        return best
    size, chains = estimate(size_of(best.vector_loop)), _CHAINS
    while chains > 1 and size % (chains * lanes) and size < 4 * chains * lanes:
        chains //= 2
    return LoopSchedule(best.vector_loop, lanes * chains, best.cycles)


def _costed(body: Body, vector_loop: Index, lanes: int) -> LoopSchedule:
    def trips(loops: Sequence[Index]) -> int:
        sizes = ((estimate(size_of(loop)), lanes if loop is vector_loop else 1) for loop in loops)
        return math.prod(-(-size // step) for size, step in sizes)

    once, each_step = (
        cycles_of(body.stored, vector_loop, lanes),
        cycles_of(body.steps, vector_loop, lanes),
    )
    if vector_loop in body.ordered:
        once = cycles_of(body.stored, ZERO, 1) + 12  # to combine the lanes
    inner = once + trips(body.ordered) * each_step if body.steps else trips(body.ordered) * once
    return LoopSchedule(vector_loop, lanes, trips(body.parallel) * inner)


def cycles_of(roots: Sequence[Scalar], vector_loop: Index, lanes: int) -> float:
    """A rough cost of computing one vector."""
    strides = [stride(element.address, vector_loop) for element in elements_in(*roots)]
    memory = sum(1 if step in (0, 1) else 1.5 * lanes for step in strides)
    ops = [node.primitive for node in nodes(roots) if isinstance(node, Apply)]
    is_call = [op in PRIMITIVES and "math." in PRIMITIVES[op].ops.get("f", "") for op in ops]
    return memory + sum(10 if slow else 0.4 for slow in is_call)


def emit(dispatch: Dispatch, body: Body, schedule: LoopSchedule) -> None:
    """Tasks share out the parallel loops, and pieces of the vector loop if those are too few."""
    vector_loop, threads = schedule.vector_loop, dispatch.machine.threads
    outer = [loop for loop in body.parallel if loop is not vector_loop]
    inner = [size_of(loop) for loop in (*body.parallel, *body.ordered) if loop not in outer]
    points = math.prod(estimate(size_of(loop)) for loop in (*body.parallel, *body.ordered))
    rows = math.prod(estimate(size_of(loop)) for loop in outer)
    row_cycles = product(inner) * max(1, round(16 * schedule.cycles / max(points, 1))) // 16 + 4

    length = size_of(vector_loop) if vector_loop in body.parallel else ONE
    piece = length
    if (
        length is not ONE
        and rows < 4 * threads
        and (length.known is None or schedule.cycles > 2 * TASK_CYCLES)
    ):
        # Each piece of a scatter or a reduction walks all the ordered loops, so they are few.
        wanted = threads if body.ordered else 8 * threads
        step = max(schedule.lanes, 16)
        piece = ceil_div(ceil_div(length, -(-wanted // max(rows, 1))), step) * step
    pieces = ONE if piece is length else ceil_div(length, maximum(piece, 1))

    counts = [*map(size_of, outer), pieces]
    with dispatch.distribute(counts, row_cycles // maximum(pieces, 1)) as (*index, part):
        start = part * piece
        fits = pieces is ONE or (length % piece).known == 0
        stop = start + (length // pieces if fits else minimum(piece, length - start))
        emit_row(Point(dispatch.b).at(outer, index), body, schedule, start, stop)


def emit_row(point: Point, body: Body, schedule: LoopSchedule, start: Index, stop: Index) -> None:
    """Runs the loops that `point` leaves open. A parallel vector loop runs `start` to `stop`."""
    vector_loop = schedule.vector_loop
    outer = [loop for loop in body.parallel if loop is not vector_loop and loop not in point.bound]
    with ExitStack() as nesting:
        for loop in (*outer, *(() if body.steps else body.ordered)):
            point = point.at([loop], [nesting.enter_context(point.b.loop("k", 0, size_of(loop)))])
        is_parallel = vector_loop in body.parallel
        points = point.along(vector_loop, start, stop, schedule.lanes) if is_parallel else [point]
        for here in points:
            done = accumulate(here, body, vector_loop, schedule.lanes) if body.steps else here
            done.store(body.stores)
