"""This schedule cuts the innermost loop into segments, each with a simpler body than the whole.

Padding, concatenation and dilation choose by the index what to read, so every vector pays for masks
and gathers. But the choice is the same over long ranges of the index, or repeats with a short
period. Each such range becomes a loop of its own (index-set splitting), in which comparisons fold:

    for j in range(n):                        for j in range(3):
      y[j] = x[j - 3] if j >= 3 else 0   ->     y[j] = 0
                                              for j in range(n - 3):
                                                y[j + 3] = x[j]

A loop whose index is divided by 2 becomes two loops, over pairs and within a pair, so that the
quotient and the remainder are their counters.
"""

import math
from dataclasses import replace
from itertools import pairwise

from refc.codegen.schedules.body import Body, stride
from refc.codegen.schedules.cpu.loops import emit_nest
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import lanes_for, vectorizations, vectorize
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import divide_up
from refc.dialects.core.types import INDEX
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ZERO, Apply, Loop, constant, loop, nodes, rewrite
from refc.dialects.scalar.ranges import bounds, simplified_by_bounds

_MIN_CYCLES = 4000  # Less work than this does not repay compiling more loops.
_MAX_NODES = 600  # The segments' bodies have at most this many nodes in all.
_MAX_LONG_SEGMENTS = 5  # A segment is long if it has at least one part in this many of the loop.
_MAX_PERIOD = 8
_MAX_COST_RATIO = 2 / 3  # The segments must save a third of the time.
# Each test changes its outcome where its first operand reaches the second plus one of these.
_THRESHOLDS = {
    "lt": (0,), "ge": (0,), "min": (0,), "max": (0,),
    "le": (1,), "gt": (1,), "eq": (0, 1), "ne": (0, 1),
}  # fmt: skip


def match(dispatch: CpuDispatch) -> list[Body] | None:
    body = dispatch.body
    along = body.parallel[-1] if body.parallel else None
    if not isinstance(along, Loop) or not (length := along.size.known):
        return None
    cuts, period = _cuts(body, along, length), _period(body, along)
    if (not cuts and period == 1) or _cycles(dispatch, body) < _MIN_CYCLES:
        return None
    shortest = max(length // _MAX_LONG_SEGMENTS, lanes_for(body, dispatch.machine))
    segments, done = [], 0
    for start, stop in pairwise([0, *cuts, length]):
        if stop - start >= shortest:
            segments += [_segment(body, along, done, start)] if done < start else []
            done = stop - (stop - start) % period
            segments.append(_segment(body, along, start, done, period))
    segments += [_segment(body, along, done, length)] if done < length else []
    return segments if sum(len(nodes(x.roots)) for x in segments) <= _MAX_NODES else None


def beats_one_loop(dispatch: CpuDispatch, segments: list[Body]) -> bool:
    cycles = sum(_cycles(dispatch, segment) for segment in segments)
    return cycles < _MAX_COST_RATIO * _cycles(dispatch, dispatch.body)


def emit(dispatch: CpuDispatch, segments: list[Body]) -> None:
    # The costliest segment comes first, since the first one decides the number of tasks.
    for n, segment in enumerate(sorted(segments, key=lambda x: -_cycles(dispatch, x))):
        emit_nest(dispatch, segment, vectorize(dispatch, segment, f"nest{n}-"))


def _cycles(dispatch: CpuDispatch, body: Body) -> float:
    return vectorizations(body, dispatch.machine)[0].cycles


def _on_indices(body: Body) -> list[Apply]:
    return [x for x in nodes(body.roots) if isinstance(x, Apply) and x.args[0].type is INDEX]


def _cuts(body: Body, along: Loop, length: int) -> list[int]:
    """Returns the positions at which a test starts or ceases to have a certain outcome."""
    cuts = set[int]()
    for test in _on_indices(body):
        for threshold in _THRESHOLDS.get(test.primitive, ()):
            excess = test.args[0] - test.args[1] - threshold
            if step := stride(excess, along):
                rising = excess if step > 0 else -1 - excess
                rest = [x for x in bounds(rising - abs(step) * along) if math.isfinite(x)]
                cuts.update(divide_up(-int(x), abs(step)) for x in rest)
    return sorted(cut for cut in cuts if 0 < cut < length)


def _period(body: Body, along: Loop) -> int:
    """Returns a small common multiple of the numbers by which the counter is divided, or else 1."""
    divisions = (x for x in _on_indices(body) if x.primitive in ("div", "rem"))
    period = math.lcm(*(x.args[1].known or 1 for x in divisions if stride(x.args[0], along)))
    return period if period <= _MAX_PERIOD else 1


def _segment(body: Body, along: Loop, start: int, stop: int, period: int = 1) -> Body:
    """Returns the body for a range of `along`, which holds a whole number of periods."""
    unused = 1 + max(x.position for x in body.parallel + body.ordered if isinstance(x, Loop))
    group = loop(along.position, constant((stop - start) // period))
    phase = loop(unused, constant(period))
    roots = rewrite(body.roots, simplified_by_bounds, {along: start + period * group + phase})
    loops = tuple(x for x in (*body.parallel[:-1], group, phase) if x is not ZERO)
    return replace(body.with_roots(roots), parallel=loops)


SCHEDULE = Schedule(
    DispatchKind.NEST,
    match,
    emit,
    switch="loop-segments",
    inner_switches=("prefetch",),
    is_profitable=beats_one_loop,
)
