"""This module gives the trip counts of loops, both exactly and as estimates for cost models."""

from collections.abc import Iterable

from refc.dialects.linalg.nest import size_of as size_of
from refc.dialects.scalar.expression import Index, as_scalar, ceil_div, minimum, product
from refc.lowering.analysis.estimates import estimate, estimated_count


def points_in(loops: Iterable[Index]) -> Index:
    """Returns the number of iterations of the nested loops, which may be dynamic."""
    return product(map(size_of, loops))


def estimated_points(loops: Iterable[Index]) -> int:
    """Estimates the number of iterations of the nested loops."""
    return estimated_count(map(size_of, loops))


def estimated_size(loop: Index) -> int:
    """Estimates a loop's trip count."""
    return estimate(size_of(loop))


def divide_up(size: int, part: int) -> int:
    """Returns how many parts cover `size`. It is `ceil_div` for Python's integers."""
    return -(-size // part)


def round_up(size: Index, step: int) -> Index:
    return ceil_div(size, step) * step


def is_multiple(size: Index, step: Index | int) -> bool:
    """Returns whether `step` is known to divide `size`, so that no partial tile is left over."""
    return (size % step).known == 0


def tile_size(size: Index, start: Index, step: Index | int) -> Index:
    """Returns the length of the tile at `start`, when a loop of `size` is tiled by `step`."""
    return as_scalar(step) if is_multiple(size, step) else minimum(step, size - start)
