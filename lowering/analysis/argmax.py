"""This module recognises an argmax or an argmin by what its steps do, however they are spelled.

Such steps only compare and select, so their outcome depends on the order of the numbers that they
meet and not on the numbers. A few small cases then stand for all. If any three elements give the
same result as just the first and the last of the best among them, then so do any number, since the
others can be dropped one at a time.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from refc.dialects.core.types import BOOL
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import (
    Accumulator,
    Apply,
    Constant,
    Index,
    Scalar,
    nodes,
    substitute,
)
from refc.dialects.scalar.primitives import COMPARISONS, compute
from refc.elements import Array

# These are enough to put four values in every order, with ties, signed zeros and NaN.
_FLOATS = (-3, -2, -1, -0.0, 0.0, 1, 2, 3, np.nan)
# The three elements lie here, so the accumulated position can be before, at or after each.
_POSITIONS = (1, 3, 5)


class ArgMax(NamedTuple):
    """An argmax or an argmin of `value`, which can be computed in parts and in any order."""

    value: Scalar
    position: Scalar
    is_value_first: bool  # The best value is the first accumulator, and its position the second.
    is_argmin: bool
    holds_with_nan: bool  # The parts give the same result if there is a NaN, counted as the best.
    holds_with_zeros: bool  # They give the same result if the best are zeros of both signs.
    joins_runs: bool  # One step with the result of a run stands for the run, even if runs overlap.


def as_argmax(
    steps: Sequence[Scalar], loops: Sequence[Index], used: Collection[Scalar]
) -> ArgMax | None:
    """Recognises steps that keep a best value and its position.

    `used` holds the accumulators whose final values are read.
    """
    if len(steps) != 2 or len(loops) != 1:
        return None
    held = accumulators([step.type for step in steps])
    for (best, value_step), (place, position_step) in permutations(zip(held, steps, strict=True)):
        value, position = _compared_with(best, steps), loops[0].to(place.type)
        if value is None or not place.type.is_integer or value is position:
            continue
        if value.type.is_float and value.type.bits < 16:
            continue
        leaves = best, place, value, position
        stand_ins = dict(zip(leaves, accumulators([x.type for x in leaves]), strict=True))
        plain = tuple(substitute([value_step, position_step], stand_ins))
        if _only_orders(plain) and (found := _verdict(plain, best in used)):
            return ArgMax(value, position, best is held[0], *found)
    return None


def _compared_with(held: Scalar, steps: Sequence[Scalar]) -> Scalar | None:
    for node in nodes(steps):
        if isinstance(node, Apply) and node.primitive in COMPARISONS and held in node.args:
            left, right = node.args
            other = right if left is held else left
            if not any(isinstance(x, Accumulator) for x in nodes([other])):
                return other
    return None


def _only_orders(steps: Sequence[Scalar]) -> bool:
    """Returns whether the steps only compare and select, and never mix values with positions."""
    sorts: dict[Scalar, str] = {}
    for node in nodes(steps):
        if isinstance(node, Accumulator):
            sorts[node] = "position" if node.position % 2 else "value"
            continue
        if isinstance(node, Constant) and node.type is BOOL:
            sorts[node] = "flag"
            continue
        if not isinstance(node, Apply):
            return False
        operands = node.args[1:] if node.primitive == "select" else node.args
        sort, *others = {sorts[x] for x in operands}
        allowed = ("and", "or", "xor") if sort == "flag" else ("min", "max")
        if others or node.primitive not in (*COMPARISONS, "select", *allowed):
            return False
        sorts[node] = "flag" if node.primitive in COMPARISONS else sort
    return [sorts[step] for step in steps] == ["value", "position"]


@lru_cache(maxsize=64)
def _verdict(steps: tuple[Scalar, ...], is_value_used: bool) -> tuple[bool, ...] | None:
    """Returns the last four fields of an `ArgMax`, by trying four values in every order."""
    type = steps[0].type
    numbers = np.array(_FLOATS if type.is_float else range(min(4, type.limits[1] + 1)))
    *values, start = np.meshgrid(*[numbers] * 4, range(7), sparse=True)
    held, *elements = (x.astype(type.dtype) for x in values)
    positions = [np.array(n, steps[1].type.dtype) for n in _POSITIONS]

    initial = [held, start.astype(positions[0].dtype)]

    def outcome(are_taken: Sequence[Any], state: list[Array] = initial) -> list[Array]:
        for is_taken, *term in zip(are_taken, elements, positions, strict=True):
            after = _evaluate(steps, [*state, *term])
            state = [np.where(is_taken, x, y) for x, y in zip(after, state, strict=True)]
        return state

    def is_same(x: Array, y: Array) -> Any:
        x, y = x.astype(np.float64), y.astype(np.float64)
        has_sign = (np.signbit(x) == np.signbit(y)) | (not is_value_used)
        return ((x == y) & has_sign) | (np.isnan(x) & np.isnan(y))

    whole = outcome([True] * 3)

    def agrees_in(*runs: Sequence[bool]) -> bool:
        state = initial
        for run in runs:
            own = elements[first := run.index(True)], positions[first]
            state = _evaluate(steps, [*state, *outcome(run, list(own))])
        return all(is_same(x, y).all() for x, y in zip(whole, state, strict=True))

    joins_runs = agrees_in([True] * 3) and agrees_in([True, True, False], [False, True, True])
    for is_argmin in (False, True):
        ranks = [np.where(np.isnan(x), np.inf, -x if is_argmin else x) for x in values[1:]]
        best = np.maximum(np.maximum(*ranks[:2]), ranks[2])
        first, middle, last = (rank == best for rank in ranks)
        short = outcome([first, middle & ~(first & last), last])
        fails = ~(is_same(whole[0], short[0]) & is_same(whole[1], short[1]))
        is_nan, is_zero = np.isinf(best), (best == 0) & type.is_float
        if not (fails & ~is_nan & ~is_zero).any():
            return (
                is_argmin,
                not (fails & is_nan).any(),
                not (fails & is_zero).any(),
                joins_runs,
            )
    return None


def _evaluate(steps: Sequence[Scalar], leaves: Sequence[Array]) -> list[Array]:
    found: dict[Scalar, Any] = {}
    for node in nodes(steps):
        if isinstance(node, Apply):
            found[node] = compute(node.primitive, [found[x] for x in node.args], node.type)
        else:
            found[node] = (
                leaves[node.position] if isinstance(node, Accumulator) else bool(node.known)
            )
    return [found[step] for step in steps]
