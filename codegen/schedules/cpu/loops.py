"""The schedule for maps, reductions and scatters: plain loops, one of them in vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from refc.codegen.machine import Cpu
from refc.codegen.schedules.body import Body, Element, elements_in, stride
from refc.codegen.schedules.cpu.costs import cycles_of
from refc.codegen.schedules.cpu.tasks import MIN_PARALLEL_CYCLES, CpuDispatch
from refc.codegen.schedules.loop_nest import emit_loops
from refc.codegen.schedules.sizes import estimate, estimated_points, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import INDEX
from refc.dialects.linalg.nest import combiners
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    ceil_div,
    loops_in,
    maximum,
    minimum,
    nodes,
    product,
    substitute,
)

_CHAINS = 4  # independent accumulators, to hide the latency of each addition
_PREFETCH_BYTES = 2048
_PREFETCH_STEPS = 8


@dataclass(frozen=True)
class LoopSchedule:
    vector_loop: Index  # ZERO for none
    lanes: int
    cycles: float  # an estimate for the whole body


def lanes_for(body: Body, machine: Cpu) -> int:
    types = [node.type for node in nodes(body.roots) if node.type is not INDEX]
    return min(map(machine.lanes, types), default=1)


def options(body: Body, machine: Cpu) -> list[LoopSchedule]:
    """One for each loop that may run in vectors, and one for none. The best is first."""
    reorderable = body.ordered if body.steps and combiners(body.steps) else ()
    lanes = lanes_for(body, machine)
    found = [_costed(body, loop, lanes) for loop in reversed(body.parallel + reorderable)]
    return sorted([*found, _costed(body, ZERO, 1)], key=lambda option: option.cycles)


def choose(dispatch: CpuDispatch, body: Body, prefix: str = "") -> LoopSchedule:
    """Vectorises the loop along which the most accesses are contiguous."""
    ranked, pick = options(body, dispatch.machine), dispatch.choices.pick
    best = ranked[pick(f"{prefix}vector-loop", 0, range(min(len(ranked), 3)))]
    if best.lanes == 1:
        return best
    size, chains = (
        estimate(size_of(best.vector_loop)),
        _CHAINS if body.steps else 1,
    )
    while chains > 1 and size % (chains * best.lanes) and size < 4 * chains * best.lanes:
        chains //= 2
    widths = (best.lanes * n for n in (1, 2, 4))
    return replace(best, lanes=pick(f"{prefix}lanes", best.lanes * chains, widths))


def _costed(body: Body, vector_loop: Index, lanes: int) -> LoopSchedule:
    def trips(loops: Sequence[Index]) -> int:
        steps = -(-estimate(size_of(vector_loop)) // lanes) if vector_loop in loops else 1
        return steps * estimated_points(loop for loop in loops if loop is not vector_loop)

    once = cycles_of(body.stored, vector_loop, lanes)
    each_step = cycles_of(body.steps, vector_loop, lanes)
    if vector_loop in body.ordered:
        once = cycles_of(body.stored, ZERO, 1) + 12  # to combine the lanes
    inner = once + trips(body.ordered) * each_step if body.steps else trips(body.ordered) * once
    return LoopSchedule(vector_loop, lanes, trips(body.parallel) * inner)


def streamed(body: Body, schedule: LoopSchedule) -> list[Element]:
    """The places that the innermost loop runs through in vectors, and never comes back to."""
    everywhere = loops_in(*body.parallel, *body.ordered)
    return [
        place
        for place in elements_in(*(body.steps or body.stored))
        if schedule.lanes > 1
        and stride(place.address, schedule.vector_loop) == 1
        and loops_in(place.address) >= everywhere
        and not elements_in(place.address)
    ]


def _further_on(place: Element, body: Body, schedule: LoopSchedule) -> Element:
    """Along the vectors, or else down the columns that a reduction follows."""
    if not body.steps or schedule.vector_loop in body.ordered:
        return place.moved_to(place.address + _PREFETCH_BYTES // place.type.bytes)
    later = {loop: loop + _PREFETCH_STEPS for loop in body.ordered[-1:]}
    return place.moved_to(*substitute([place.address], later))


def emit(dispatch: CpuDispatch, body: Body, schedule: LoopSchedule) -> None:
    """Tasks share out the parallel loops, and pieces of the vector loop if those are too few."""
    vector_loop, threads = schedule.vector_loop, dispatch.machine.threads
    outer = [loop for loop in body.parallel if loop is not vector_loop]
    inner = [size_of(loop) for loop in (*body.parallel, *body.ordered) if loop not in outer]
    points, rows = estimated_points(body.parallel + body.ordered), estimated_points(outer)
    row_cycles = product(inner) * max(1, round(16 * schedule.cycles / max(points, 1))) // 16 + 4

    length = size_of(vector_loop) if vector_loop in body.parallel else ONE
    piece = length
    if (
        length is not ONE
        and rows < 4 * threads
        and (length.known is None or schedule.cycles > MIN_PARALLEL_CYCLES)
    ):
        # Each piece of a scatter or a reduction walks all the ordered loops, so they are few.
        wanted = threads if body.ordered else 8 * threads
        step = max(schedule.lanes, 16)
        piece = ceil_div(ceil_div(length, -(-wanted // max(rows, 1))), step) * step
    pieces = ONE if piece is length else ceil_div(length, maximum(piece, 1))

    is_short = (
        body.steps and vector_loop in body.parallel and estimated_points(body.ordered[-1:]) < 64
    )
    places = {x.pointer: x for x in streamed(body, schedule) if not is_short}.values()
    ahead = [_further_on(place, body, schedule) for place in places]
    if ahead and not dispatch.prefetches(points * sum(x.type.bytes for x in places)):
        ahead = []
    counts = [*map(size_of, outer), pieces]
    with dispatch.distribute(counts, row_cycles // maximum(pieces, 1)) as (*index, part):
        start = part * piece
        fits = pieces is ONE or (length % piece).known == 0
        stop = start + (length // pieces if fits else minimum(piece, length - start))
        point = Point(dispatch.b).prefetching(ahead).at(outer, index)
        emit_row(point, body, schedule, start, stop)


def emit_row(point: Point, body: Body, schedule: LoopSchedule, start: Index, stop: Index) -> None:
    """Runs the loops that `point` leaves open. A parallel vector loop runs `start` to `stop`."""
    emit_loops(point, body, schedule.vector_loop, schedule.lanes, (start, stop))
