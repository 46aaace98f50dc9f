"""This module gives the sizes that cost models work with where a real size is dynamic."""

import math
from collections.abc import Iterable

from refc.dialects.scalar.expression import Index

# Passes and schedules take every dynamic size to be this, as a batch or a sequence often is.
TYPICAL_SIZE = 256


def estimate(size: Index | int | None) -> int:
    """Returns a static size as it is, and a typical one for a dynamic size."""
    known = size.known if isinstance(size, Index) else size
    return TYPICAL_SIZE if known is None else known


def estimated_count(sizes: Iterable[Index | int | None]) -> int:
    """Estimates the elements of a tensor, or the points of a nest, that has these sizes."""
    return math.prod(map(estimate, sizes))
