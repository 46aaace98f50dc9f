"""This module defines `Nest`, which says as expressions what a `linalg` op computes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count

from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Accumulator,
    Apply,
    Index,
    Loop,
    Scalar,
    loop,
    loops_in,
    nodes,
    substitute,
)

_REORDERABLE = ("add", "mul", "max", "min", "and", "or", "xor")

# A comparator takes two elements of each sorted tensor, and says whether the first ones go first.
Comparator = Callable[[list[Scalar]], Scalar]


def loops_over(sizes: Sequence[Index]) -> tuple[Index, ...]:
    return tuple(map(loop, count(), sizes))


def size_of(loop: Index) -> Index:
    """Returns a loop's trip count. A nest has the constant 0 in place of a loop that runs once."""
    return loop.size if isinstance(loop, Loop) else ONE


def accumulators(types: Sequence[ElementType]) -> list[Scalar]:
    return list(map(_accumulator, count(), types))


@lru_cache(maxsize=1024)  # The cache keeps these nodes alive from one nest to the next.
def _accumulator(position: int, type: ElementType) -> Scalar:
    return Accumulator(type, (), position)


def comparator_arguments(types: Iterable[ElementType]) -> list[Scalar]:
    return accumulators([type for type in types for _ in range(2)])


@dataclass(frozen=True)
class Nest:
    """At each point of the loops, an element of each output becomes one of `values`.

    The first `parallel` loops touch different elements. The rest run in order, and `values` see
    what the element held so far as an `Accumulator`. There are three kinds:

    - a map has only parallel loops, and they index its outputs;
    - a reduction has more loops, and each element starts from `initial`;
    - a scatter updates `destinations` at `target`, and skips points that are out of range.
    """

    sizes: tuple[Index, ...]
    parallel: int
    values: tuple[Scalar, ...]
    initial: tuple[Scalar, ...] = ()
    target: tuple[Index, ...] = ()
    destinations: tuple[Value, ...] = ()

    @property
    def is_map(self) -> bool:
        return not self.initial and not self.destinations

    @cached_property
    def loops(self) -> tuple[Index, ...]:
        """Returns the loop counters. The counter of a loop of size 1 is the constant 0."""
        return loops_over(self.sizes)

    @property
    def index(self) -> tuple[Index, ...]:
        """Returns the index at which the outputs are written."""
        return self.target if self.destinations else self.loops[: self.parallel]

    @property
    def parallel_loops(self) -> list[Index]:
        return [counter for counter in self.loops[: self.parallel] if counter is not ZERO]

    @property
    def ordered_loops(self) -> list[Index]:
        return [counter for counter in self.loops[self.parallel :] if counter is not ZERO]

    @property
    def accumulators(self) -> list[Scalar]:
        return accumulators([value.type for value in self.values])

    @property
    def roots(self) -> tuple[Scalar, ...]:
        return self.values + self.initial + self.target

    def with_roots(self, roots: Sequence[Scalar]) -> Nest:
        first, second = len(self.values), len(self.values + self.initial)
        values, initial, target = roots[:first], roots[first:second], roots[second:]
        return replace(self, values=tuple(values), initial=tuple(initial), target=tuple(target))

    def simplified(self) -> Nest:
        """Returns a reduction that takes a single step as a map, and any other nest as it is."""
        if not self.initial or self.ordered_loops:
            return self
        once = substitute(self.values, dict(zip(self.accumulators, self.initial, strict=True)))
        return Nest(self.sizes[: self.parallel], self.parallel, tuple(once))

    def factors(self) -> tuple[Scalar, Scalar] | None:
        return self._factors

    @cached_property
    def _factors(self) -> tuple[Scalar, Scalar] | None:
        return contraction_factors(self.values, self.ordered_loops) if self.initial else None


def combiners(steps: Sequence[Scalar]) -> list[tuple[str, Scalar]] | None:
    """Returns each step's primitive and term, if all are `primitive(total, term)` in any order."""
    found = []
    for step, accumulator in zip(steps, accumulators([step.type for step in steps]), strict=True):
        if not isinstance(step, Apply) or step.primitive not in _REORDERABLE:
            return None
        # Some lack an infinity or a -0 to start from.
        if step.type.is_float and step.type.bits < 16:
            return None
        terms = [arg for arg in step.args if arg is not accumulator]
        if len(terms) != 1 or any(isinstance(node, Accumulator) for node in nodes(terms)):
            return None
        found.append((step.primitive, terms[0]))
    return found


def contraction_factors(
    steps: Sequence[Scalar], summed: Sequence[Index]
) -> tuple[Scalar, Scalar] | None:
    """Returns the factors, if the steps are one sum of products that reuses a factor."""
    match combiners(steps):
        case [("add", Apply(primitive="mul", args=(lhs, rhs)))]:
            unshared = loops_in(lhs) ^ loops_in(rhs)
            return (lhs, rhs) if unshared and not unshared & loops_in(*summed) else None
    return None
