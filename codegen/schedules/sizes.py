"""This module gives the trip counts of loops, both exactly and as estimates for cost models."""

import math
from collections.abc import Iterable

from refc.dialects.scalar.expression import ONE, Index, Loop, product

TYPICAL_SIZE = 256  # Cost models take every dynamic size to be this.


def size_of(loop: Index) -> Index:
    """Returns a loop's trip count. A nest has the constant 0 in place of a loop that runs once."""
    return loop.size if isinstance(loop, Loop) else ONE


def points_in(loops: Iterable[Index]) -> Index:
    """Returns the number of iterations of the nested loops, which may be dynamic."""
    return product(map(size_of, loops))


def estimate(size: Index) -> int:
    """Returns a static size as it is, and a typical one for a dynamic size."""
    return TYPICAL_SIZE if size.known is None else size.known


def estimated_points(loops: Iterable[Index]) -> int:
    """Estimates the number of iterations of the nested loops."""
    return math.prod(estimate(size_of(loop)) for loop in loops)
