"""This module says which tensors and nests a sequence holds in registers, element by element.

`fuse-loops` asks in order to bound the size of a kernel, and the schedule in order to write it.
"""

import math
from collections.abc import Iterable

from refc.dialects.linalg.nest import Nest
from refc.dialects.scalar.expression import Apply, Read, nodes

_SHORTEST_VECTOR = 8  # Rows of this length are quicker in vectors than as scalars.
_MOST_IN_A_ROW = 15  # A single row this short is quicker as scalars than under a mask.
_MOST_ELEMENTS = 49  # Short rows stay scalars up to this many elements in all.
_MOST_UNROLLED_OPS = 1200  # A nest that would take more scalar ops stays a loop.


def is_tiny(shape: Iterable[int | None]) -> bool:
    """Returns whether a tensor of this shape is held as a scalar for each element."""
    sizes = [math.inf if size is None else size for size in shape if size != 1]
    count, has_short_rows = math.prod(sizes), all(n < _SHORTEST_VECTOR for n in sizes[-1:])
    return count <= (_MOST_ELEMENTS if has_short_rows else _MOST_IN_A_ROW)


def ops_per_point(nest: Nest) -> int:
    """Returns how many loads, arithmetic ops and stores one point of a nest takes."""
    return 1 + sum(isinstance(node, Apply | Read) for node in nodes(nest.roots))


def is_unrolled(nest: Nest) -> bool:
    """Returns whether the nest is written out point by point, with no loops."""
    sizes = [size.known for size in nest.sizes]
    if not (is_tiny(sizes[: nest.parallel]) and is_tiny(sizes[nest.parallel :])):
        return False
    points = math.prod(size or 0 for size in sizes)
    return points <= 1 or points * ops_per_point(nest) <= _MOST_UNROLLED_OPS
