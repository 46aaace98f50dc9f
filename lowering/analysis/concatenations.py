"""This module recognises concatenations among maps, and insertions among scatters.

A concatenation is a map that chooses a formula by where the index lies along one axis. An insertion
is a scatter that only overwrites a window of its destination:

    y[i, j] = a[i, j] if j < 8 else b[i, j - 8]            y[i, j + 8] = b[i, j]
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from refc.dialects.core.op import Value
from refc.dialects.linalg.nest import Nest, loops_over
from refc.dialects.scalar.expression import (
    TRUE,
    Accumulator,
    Apply,
    Index,
    Loop,
    Read,
    Scalar,
    constant,
    loops_in,
    nodes,
    rewrite,
    terms_of,
)
from refc.dialects.scalar.ranges import simplified_by_bounds, within
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.estimates import estimated_count

MOST_SELECTED_INPUTS = 4  # A concatenation of more inputs is lowered to an insertion of each.
_FEWEST_ELEMENTS = 4096  # Copying fewer takes no longer than starting one more dispatch.


def is_worth_splitting(sizes: Iterable[Index | int | None]) -> bool:
    return estimated_count(sizes) >= _FEWEST_ELEMENTS


class Part(NamedTuple):
    """A map that gives a concatenation's elements, from `start` on along the `axis`."""

    axis: int
    start: int
    nest: Nest

    @property
    def tensor(self) -> Value | None:
        """The tensor that the part is, if it is a whole one as it is stored."""
        [value], nest = self.nest.values, self.nest
        if not (isinstance(value, Read) and value.args == nest.loops):
            return None
        return value.tensor if sizes_of(value.tensor) == nest.sizes else None


def parts_of(nest: Nest) -> list[Part]:
    """Returns the parts of a concatenation along a static axis, and none for any other nest."""
    if not (nest.is_map and len(nest.values) == 1 and (test := _boundary(nest.values[0]))):
        return []
    along, _ = test

    def parts(value: Scalar, start: int, stop: int) -> Iterator[Part]:
        if start >= stop:
            return
        if (test := _boundary(value)) and test[0] is along:
            yield from parts(value.args[1], start, min(test[1], stop))
            yield from parts(value.args[2], max(test[1], start), stop)
            return
        axis = along.position
        sizes = (*nest.sizes[:axis], constant(stop - start), *nest.sizes[axis + 1 :])
        moved = rewrite([value], simplified_by_bounds, {along: loops_over(sizes)[axis] + start})
        yield Part(axis, start, Nest(sizes, len(sizes), tuple(moved)))

    return list(parts(nest.values[0], 0, along.size.known or 0))


def _boundary(value: Scalar) -> tuple[Loop, int] | None:
    """Returns a loop and a limit, if the value is chosen by whether that loop is below it."""
    match value:
        case Apply(primitive="select", args=(Apply(primitive="lt", args=(index, limit)), _, _)):
            terms, offset = terms_of(index)
            match list(terms.items()):
                case [(Loop() as loop, 1)] if limit.known is not None:
                    return loop, limit.known - offset
    return None


def is_insertion(nest: Nest) -> bool:
    """Returns whether a scatter overwrites a different element at each point, and skips none."""
    if len(nest.destinations) != 1 or nest.ordered_loops:
        return False
    sizes, loops = sizes_of(nest.destinations[0]), list[Scalar]()
    for index, size in zip(nest.target, sizes, strict=True):
        if within(index, size) is not TRUE:
            return False
        reach = 1  # Each loop must step over all that the loops with smaller factors cover.
        moving = [term for term in terms_of(index)[0].items() if loops_in(term[0])]
        for loop, factor in sorted(moving, key=lambda term: term[1]):
            if not isinstance(loop, Loop) or factor < reach:
                return False
            reach = factor * (loop.size.known or 1)
            loops.append(loop)
    is_update = any(isinstance(node, Accumulator) for node in nodes(nest.values))
    return not is_update and set(loops) == set(nest.parallel_loops)
