"""This module chooses which loop of a body runs in vectors, by a rough model of cost.

A vector may also span short inner loops, so that 16 rows of 3 elements fill three registers.
The costs are in cycles, and serve only to rank the options and to size the tasks.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from refc.codegen.machine import Cpu
from refc.codegen.schedules.body import Body, Element, elements_in, invariant_parts, stride
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.loop_nest import emit_loops
from refc.codegen.schedules.reducers import reducer_of
from refc.codegen.schedules.shuffled import windows_over
from refc.codegen.schedules.sizes import (
    divide_up,
    estimated_points,
    estimated_size,
    points_in,
    size_of,
)
from refc.codegen.schedules.vectors import Point, may_stray
from refc.dialects.core.types import INDEX
from refc.dialects.linalg.nest import combiners
from refc.dialects.scalar.expression import (
    ZERO,
    Apply,
    Index,
    Scalar,
    constant,
    loops_in,
    nodes,
    substitute,
)
from refc.dialects.scalar.primitives import PRIMITIVES

_INSTRUCTION_CYCLES = 0.4  # A core issues two or three vector instructions in a cycle.
_MATH_CYCLES = 10  # An op of the `math` dialect, such as exp, is a whole formula.
_SHUFFLED_LOAD_CYCLES = 1.5  # A strided read pays this for each vector that it loads and shuffles.
_GATHER_CYCLES = 3  # A gather pays this for each lane after the first.
_HORIZONTAL_CYCLES = 12  # It takes this long to reduce a vector's lanes to one scalar.

_ACCUMULATORS = 4  # So many independent vectors hide the latency of a reduction's additions.
_NEAR_STRIDE = 4  # Up to this stride, a vector is made from only a few loads.
_MIN_UNROLLED_TRIPS = 4  # In a shorter loop, a masked tail would cost more than unrolling gains.
_SEARCH_CYCLES = 80  # It takes this long to merge the lanes of an argmax.
_MAX_INNER_POINTS = 16  # A vector spans inner loops of at most this many points.
_SPANNING_CYCLES = 500  # Spanning inner loops must save this much, since it compiles more slowly.
_LONG_CHAIN_OPS = 32  # A core cannot look past so many dependent ops to start the next vector.
# Each of these is such a chain.
_LONG_FORMULAS = ("exp", "expm1", "tanh", "erf", "erfc", "log", "log1p", "pow", "atan2", "cbrt")
_MAX_UNROLLED_OPS = 1000  # This bounds the size of a map's machine code.
_TUNED_LOOPS = 3  # The tuner tries this many of the best loops.


class Vectorization(NamedTuple):
    """The loop that runs in vectors of `lanes`, or ZERO for none, and the whole body's cycles.

    A vector covers `lanes` positions of the loop, and at each of them all of the `inner` loops.
    """

    loop: Index
    lanes: int
    cycles: float
    inner: tuple[Index, ...] = ()

    def emit(self, point: Point, body: Body, bounds: tuple[Index, Index] | None = None) -> None:
        emit_loops(point, body, self.loop, self.lanes, bounds, self.inner)


def lanes_for(body: Body, machine: Cpu) -> int:
    """Returns how many elements of the body's widest type fit in a vector register."""
    types = [node.type for node in nodes(body.roots) if node.type is not INDEX]
    return min(map(machine.lanes, types), default=1)


def vectorizations(body: Body, machine: Cpu) -> list[Vectorization]:
    """Returns every legal option, the cheapest first. Among equals, inner loops come first."""
    reorderable = body.ordered if reducer_of(body, body.stored) else ()
    lanes = lanes_for(body, machine)
    options = [_costed(body, loop, lanes) for loop in reversed(body.parallel + reorderable)]
    for n in range(len(body.parallel)):
        inner = body.parallel[n:]
        if 0 < (points_in(inner).known or 0) <= _MAX_INNER_POINTS:
            summed = body.ordered[-1:] if body.steps and combiners(body.steps) else ()
            outer = (*body.parallel[:n][-1:], *summed)
            options += [_costed(body, loop, lanes, inner) for loop in outer]
    return sorted([*options, _costed(body, ZERO, 1)], key=lambda option: option.cycles)


def vectorize(dispatch: CpuDispatch, body: Body, prefix: str = "") -> Vectorization:
    """Chooses the vector loop, and unrolls it by using vectors of several registers.

    The names of the choices start with `prefix`, which tells apart the nests of one dispatch.
    """
    ranked, pick = vectorizations(body, dispatch.machine), dispatch.choices.pick
    best = ranked[pick(f"{prefix}vector-loop", 0, range(min(len(ranked), _TUNED_LOOPS)))]
    if best.lanes == 1 or best.inner:
        return best
    if body.ordered and not body.steps and 1 < (size_of(best.loop).known or 0) < best.lanes:
        # A scatter's next update would wait for a masked store that overlaps its row.
        return best._replace(lanes=estimated_size(best.loop))
    # The shuffles of a strided read need the registers that more accumulators would take.
    is_strided = any(
        (stride(x.address, best.loop) or 0) > _NEAR_STRIDE for x in elements_in(*body.steps)
    )
    size, lanes = (
        estimated_size(best.loop),
        best.lanes * (1 if is_strided else _unroll_factor(body)),
    )
    while lanes > best.lanes and size % lanes and size < _MIN_UNROLLED_TRIPS * lanes:
        lanes //= 2
    return best._replace(lanes=pick(f"{prefix}lanes", lanes, (best.lanes * n for n in (1, 2, 4))))


def _unroll_factor(body: Body) -> int:
    """Returns how many independent vectors it takes to hide the latency of the body's ops."""
    if body.steps:
        return _ACCUMULATORS
    ops, depth = 0, dict[Scalar, int]()
    for node in nodes(body.stored):
        count = (
            _chained_ops(node.primitive)
            if isinstance(node, Apply) and node.type is not INDEX
            else 0
        )
        ops, depth[node] = ops + count, count + max((depth[x] for x in node.args), default=0)
    is_chain = max(depth.values(), default=0) >= _LONG_CHAIN_OPS
    return next((n for n in (4, 2) if is_chain and n * ops <= _MAX_UNROLLED_OPS), 1)


def _chained_ops(primitive: str) -> int:
    return (
        _LONG_CHAIN_OPS
        if primitive in _LONG_FORMULAS
        else _MATH_CYCLES
        if _is_math(primitive)
        else 1
    )


def streaming_accesses(body: Body, vectors: Vectorization) -> list[Element]:
    """Returns the accesses that are dense and touch each address once, so merit a prefetch."""
    everywhere = loops_in(*body.parallel, *body.ordered) - loops_in(*vectors.inner)
    return [
        place
        for place in elements_in(*(body.steps or body.stored))
        if vectors.lanes > 1
        and abs(stride(place.address, vectors.loop) or 0) in (1, estimated_points(vectors.inner))
        and all(abs(stride(place.address, x) or 0) < _MAX_INNER_POINTS for x in vectors.inner)
        and loops_in(place.address) >= everywhere
        and not elements_in(place.address)
        and not may_stray(place.guard)
    ]


def vector_cycles(
    roots: Sequence[Scalar], loop: Index, lanes: int, inner: Sequence[Index] = ()
) -> float:
    """Estimates the cycles that one vector of each root takes, with the lanes along `loop`."""
    narrow = invariant_parts(roots, inner) if inner else []
    wide, period = nodes(roots, narrow.__contains__), estimated_points(inner)
    memory = sum(
        _access_cycles(x.address, loop, lanes, inner) for x in wide if isinstance(x, Element)
    )
    primitives = (node.primitive for node in wide if isinstance(node, Apply))
    arithmetic = sum(_MATH_CYCLES if _is_math(x) else _INSTRUCTION_CYCLES for x in primitives)
    repeated = vector_cycles(narrow, loop, lanes) + len(narrow) * period if narrow else 0
    return memory + arithmetic * period + repeated


def _access_cycles(address: Index, loop: Index, lanes: int, inner: Sequence[Index]) -> float:
    step, period = stride(address, loop), estimated_points(inner)
    if lanes == 1 or (step in (0, 1) and not inner):
        return period
    gather = period * (1 + _GATHER_CYCLES * (lanes - 1))
    if step is None or (distances := _distances(address, inner)) is None:
        return gather
    offsets = [step * n + distance for n in range(lanes) for distance in distances]
    if step == 0 or offsets == list(range(len(offsets))):
        return period
    if not windows_over(dict(enumerate(offsets)), len(offsets)):
        return gather
    low = min(offsets)
    return _SHUFFLED_LOAD_CYCLES * max(period, len({(at - low) // lanes for at in offsets}))


def _distances(address: Index, loops: Sequence[Index]) -> list[int] | None:
    """Returns how far each point of short loops moves an address, if all those are constants."""
    points = itertools.product(*(map(constant, range(estimated_size(x))) for x in loops))
    moved = [substitute([address], dict(zip(loops, at, strict=True)))[0] for at in points]
    distances = [n for x in moved if (n := (x - moved[0]).known) is not None]
    return distances if len(distances) == len(moved) else None


def _is_math(primitive: str) -> bool:
    return primitive in PRIMITIVES and PRIMITIVES[primitive].ops.get("f", "").startswith("math.")


def _costed(
    body: Body, vector_loop: Index, lanes: int, inner: tuple[Index, ...] = ()
) -> Vectorization:
    def trips(loops: Sequence[Index]) -> int:
        vectors = divide_up(estimated_size(vector_loop), lanes) if vector_loop in loops else 1
        return vectors * estimated_points(x for x in loops if x not in (vector_loop, *inner))

    if vector_loop in body.ordered:
        merging = _HORIZONTAL_CYCLES if combiners(body.steps) else _SEARCH_CYCLES
        stores = (vector_cycles(body.stored, ZERO, 1) + merging) * estimated_points(inner)
    else:
        stores = vector_cycles(body.stored, vector_loop, lanes, inner)
    if body.steps:
        each = stores + trips(body.ordered) * vector_cycles(body.steps, vector_loop, lanes, inner)
    else:
        each = trips(body.ordered) * stores
    cycles = trips(body.parallel) * each + (_SPANNING_CYCLES if inner else 0)
    return Vectorization(vector_loop, lanes, cycles, inner)
