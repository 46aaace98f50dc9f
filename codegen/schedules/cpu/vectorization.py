"""This module chooses which loop of a body runs in vectors, by a rough model of cost.

The costs are in cycles, and serve only to rank the options and to size the tasks.
"""

from collections.abc import Sequence
from typing import NamedTuple

from refc.codegen.machine import Cpu
from refc.codegen.schedules.body import Body, Element, elements_in, stride
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.loop_nest import emit_loops
from refc.codegen.schedules.sizes import divide_up, estimated_points, estimated_size
from refc.codegen.schedules.vectors import SHUFFLED_STRIDES, Point
from refc.dialects.core.types import INDEX
from refc.dialects.linalg.nest import combiners
from refc.dialects.scalar.expression import ZERO, Apply, Index, Scalar, loops_in, nodes
from refc.dialects.scalar.primitives import PRIMITIVES

_INSTRUCTION_CYCLES = 0.4  # A core issues two or three vector instructions in a cycle.
_MATH_CYCLES = 10  # An op of the `math` dialect, such as exp, is a whole formula.
_SHUFFLED_LOAD_CYCLES = 1.5  # A strided read pays this for each vector that it loads and shuffles.
_GATHER_CYCLES = 3  # A gather pays this for each lane after the first.
_HORIZONTAL_CYCLES = 12  # It takes this long to reduce a vector's lanes to one scalar.

_ACCUMULATORS = 4  # So many independent vectors hide the latency of a reduction's additions.
_MIN_UNROLLED_TRIPS = 4  # In a shorter loop, a masked tail would cost more than unrolling gains.
_TUNED_LOOPS = 3  # The tuner tries this many of the best loops.


class Vectorization(NamedTuple):
    """The loop that runs in vectors of `lanes`, or ZERO for none, and the whole body's cycles."""

    loop: Index
    lanes: int
    cycles: float

    def emit(self, point: Point, body: Body) -> None:
        emit_loops(point, body, self.loop, self.lanes)


def lanes_for(body: Body, machine: Cpu) -> int:
    """Returns how many elements of the body's widest type fit in a vector register."""
    types = [node.type for node in nodes(body.roots) if node.type is not INDEX]
    return min(map(machine.lanes, types), default=1)


def vectorizations(body: Body, machine: Cpu) -> list[Vectorization]:
    """Returns every legal option, the cheapest first. Among equals, inner loops come first."""
    reorderable = body.ordered if body.steps and combiners(body.steps) else ()
    lanes = lanes_for(body, machine)
    options = [_costed(body, loop, lanes) for loop in reversed(body.parallel + reorderable)]
    return sorted([*options, _costed(body, ZERO, 1)], key=lambda option: option.cycles)


def vectorize(dispatch: CpuDispatch, body: Body, prefix: str = "") -> Vectorization:
    """Chooses the vector loop, and unrolls a reduction by using vectors of several registers.

    The names of the choices start with `prefix`, which tells apart the nests of one dispatch.
    """
    ranked, pick = vectorizations(body, dispatch.machine), dispatch.choices.pick
    best = ranked[pick(f"{prefix}vector-loop", 0, range(min(len(ranked), _TUNED_LOOPS)))]
    if best.lanes == 1:
        return best
    size, lanes = estimated_size(best.loop), best.lanes * (_ACCUMULATORS if body.steps else 1)
    while lanes > best.lanes and size % lanes and size < _MIN_UNROLLED_TRIPS * lanes:
        lanes //= 2
    return best._replace(lanes=pick(f"{prefix}lanes", lanes, (best.lanes * n for n in (1, 2, 4))))


def streaming_accesses(body: Body, vectors: Vectorization) -> list[Element]:
    """Returns the accesses that are contiguous and touch each address once, so merit a prefetch."""
    everywhere = loops_in(*body.parallel, *body.ordered)
    return [
        place
        for place in elements_in(*(body.steps or body.stored))
        if vectors.lanes > 1
        and stride(place.address, vectors.loop) == 1
        and loops_in(place.address) >= everywhere
        and not elements_in(place.address)
    ]


def vector_cycles(roots: Sequence[Scalar], loop: Index, lanes: int) -> float:
    """Estimates the cycles that one vector of each root takes, with the lanes along `loop`."""

    def access_cycles(step: int | None) -> float:
        if step in (0, 1):
            return 1
        if step in SHUFFLED_STRIDES and lanes > 1:
            return _SHUFFLED_LOAD_CYCLES * abs(step)
        return 1 + _GATHER_CYCLES * (lanes - 1)

    memory = sum(access_cycles(stride(element.address, loop)) for element in elements_in(*roots))
    primitives = (node.primitive for node in nodes(roots) if isinstance(node, Apply))
    return memory + sum(_MATH_CYCLES if _is_math(x) else _INSTRUCTION_CYCLES for x in primitives)


def _is_math(primitive: str) -> bool:
    return primitive in PRIMITIVES and PRIMITIVES[primitive].ops.get("f", "").startswith("math.")


def _costed(body: Body, vector_loop: Index, lanes: int) -> Vectorization:
    def trips(loops: Sequence[Index]) -> int:
        vectors = divide_up(estimated_size(vector_loop), lanes) if vector_loop in loops else 1
        return vectors * estimated_points(loop for loop in loops if loop is not vector_loop)

    if vector_loop in body.ordered:
        stores = vector_cycles(body.stored, ZERO, 1) + _HORIZONTAL_CYCLES
    else:
        stores = vector_cycles(body.stored, vector_loop, lanes)
    if body.steps:
        inner = stores + trips(body.ordered) * vector_cycles(body.steps, vector_loop, lanes)
    else:
        inner = trips(body.ordered) * stores
    return Vectorization(vector_loop, lanes, trips(body.parallel) * inner)
