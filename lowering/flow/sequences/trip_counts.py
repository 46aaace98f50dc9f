"""This module bounds how many steps a loop can take, from the counters that its test compares.

    while (%i = 0) { %i < 10 and not %converged }          takes at most 10 steps, and in its body
    do { while (%j = 0) { %j <= %i } ... }                 this one does too.

It sees only the counters that `count-on-host` has made scalars.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import BlockArgument

from refc.dialects.core.op import Value, yielded
from refc.dialects.core.types import INDEX, ElementType
from refc.dialects.scalar.expression import (
    FALSE,
    Apply,
    Captured,
    Linear,
    Read,
    Scalar,
    apply,
    captured,
    minimum,
    nodes,
    select,
)
from refc.dialects.upstream import scf
from refc.lowering.analysis.last_uses import is_defined_in
from refc.lowering.linalg.builder.host import traced

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


class _Range(NamedTuple):
    """Both ends are included."""

    least: int
    greatest: int


class _Counter(NamedTuple):
    """A scalar that a loop carries, which moves by `step` and stays in `range` in the body."""

    position: int
    step: int
    range: _Range


class TripCounts:
    """Remembers each loop's counters, so a loop must not change once it has been asked about."""

    def __init__(self) -> None:
        self._counters: dict[scf.While, list[_Counter]] = {}

    def most_steps(self, loop: scf.While) -> float:
        """Returns a bound on the loop's steps, which is infinite if it has no counter."""
        counts = (
            max((greatest - least) // abs(step) + 1, 0)
            for _, step, (least, greatest) in self._counters_of(loop)
        )
        return min(counts, default=math.inf)

    def _counters_of(self, loop: scf.While) -> list[_Counter]:
        if loop not in self._counters:
            self._counters[loop] = list(self._find_counters(loop))
        return self._counters[loop]

    def _find_counters(self, loop: scf.While) -> Iterator[_Counter]:
        positions = _scalars_of(loop)
        for counter, comparison, limit in _comparisons(traced(yielded(loop.before)[0])):
            if (n := positions.get(counter)) is None or not (step := step_of(loop, n)):
                continue
            first, last = self._range(traced(loop.inits[n])), self._range(limit)
            if step > 0 and comparison in ("lt", "le"):
                inside = _Range(first.least, last.greatest - (comparison == "lt"))
            elif step < 0 and comparison in ("gt", "ge"):
                inside = _Range(last.least + (comparison == "gt"), first.greatest)
            else:
                continue
            least, greatest = counter.type.limits
            if least <= inside.least + step and inside.greatest + step <= greatest:
                yield _Counter(n, step, inside)

    def _range(self, root: Scalar) -> _Range:
        """Bounds an integer by interval arithmetic. What may wrap can be any value of its type."""
        found: dict[Scalar, _Range] = {}
        for node in nodes([root]):
            if node.type.kind in "biu":
                whole = _Range(*node.type.limits)
                part = self._range_of(node, [found.get(arg) for arg in node.args]) or whole
                fits = whole.least <= part.least and part.greatest <= whole.greatest
                found[node] = part if fits else whole
        return found[root]

    def _range_of(self, node: Scalar, ranges: list[_Range | None]) -> _Range | None:
        args = [x for x in ranges if x is not None]
        if len(args) < len(ranges):
            return None
        match node:
            case _ if node.known is not None:
                return _Range(node.known, node.known)
            case Captured(value=BlockArgument() as value):
                loop = value.block.parent_op()
                if isinstance(loop, scf.While) and value.block is loop.after:
                    counters = self._counters_of(loop)
                    return next((x.range for x in counters if x.position == value.index), None)
            case Linear():
                return _sum(args, node.factors, node.offset)
            case Apply(primitive="add" | "sub"):
                return _sum(args, (1, 1 if node.primitive == "add" else -1))
            case Apply(primitive="min" | "max"):
                return _Range(*map(min if node.primitive == "min" else max, *args))
            case Apply(primitive="select"):
                return _Range(min(x.least for x in args[1:]), max(x.greatest for x in args[1:]))
            case Apply(primitive="convert"):
                return args[0]
        return None


def _sum(terms: list[_Range], factors: tuple[int, ...], offset: int = 0) -> _Range:
    ends = [sorted(end * k for end in term) for term, k in zip(terms, factors, strict=True)]
    return _Range(offset + sum(x[0] for x in ends), offset + sum(x[1] for x in ends))


def _comparisons(test: Scalar) -> Iterator[tuple[Scalar, str, Scalar]]:
    """Yields the comparisons that hold whenever `test` does, each in both directions."""
    pending = {test: None}
    while pending:
        match pending.popitem()[0]:
            case Apply(primitive="and", args=args):
                pending.update(dict.fromkeys(args))
            case Apply(primitive="ne", args=(flag, other)) if other is FALSE:
                pending[flag] = None
            case Apply(primitive=primitive, args=(x, y)) if primitive in _MIRRORED:
                yield x, primitive, y
                yield y, _MIRRORED[primitive], x


def steps_left(loop: scf.While, state: Sequence[Value], most: int) -> Scalar | None:
    """Returns how many of `most` steps the loop takes from `state`, if a counter alone decides."""
    test, positions = traced(yielded(loop.before)[0], loop.is_ancestor), _scalars_of(loop)
    if not (isinstance(test, Apply) and test.primitive in _MIRRORED):
        return None
    for counter, comparison, limit in _comparisons(test):
        if (n := positions.get(counter)) is None or (step := step_of(loop, n)) not in (1, -1):
            continue
        if comparison != ("lt" if step == 1 else "gt") or not is_invariant(limit, loop):
            continue
        now = captured(state[n])
        low, high = (now, limit)[::step]
        gap = high.to(INDEX) - low.to(INDEX)  # It is negative if it has overflowed.
        steps = select(gap < 0, most, minimum(gap, most))
        return select(apply(comparison, now, limit), steps, 0)
    return None


def is_invariant(x: Scalar, loop: scf.While) -> bool:
    return not any(
        isinstance(node, Read) or (isinstance(node, Captured) and is_defined_in(node.value, loop))
        for node in nodes([x])
    )


def _scalars_of(loop: scf.While) -> dict[Scalar, int]:
    """Returns the position of each scalar that the loop's test takes."""
    return {captured(x): x.index for x in loop.before.args if isinstance(x.type, ElementType)}


def step_of(loop: scf.While, position: int) -> int | None:
    """Returns the constant that each step adds to a carried scalar, if it adds one."""
    if not isinstance((argument := loop.after.args[position]).type, ElementType):
        return None
    old = captured(argument)
    match traced(yielded(loop.after)[position]):
        case Linear(args=(x,), factors=(1,), offset=offset) if x is old:
            return offset
        case Apply(primitive="add", args=(x, y)) if old in (x, y):
            return (y if x is old else x).known
        case Apply(primitive="sub", args=(x, y)) if x is old and y.known is not None:
            return -y.known
    return None
