"""This module does arithmetic on whole indices, which have a number for each dimension."""

from collections.abc import Iterable, Sequence

from refc.dialects.scalar.expression import ZERO, Index, Scalar, select

Indices = Sequence[Index]


def ravel(index: Iterable[Index], sizes: Iterable[Index | int]) -> Index:
    """Returns the row-major position of `index`."""
    position = ZERO
    for i, size in zip(index, sizes, strict=True):
        position = position * size + i
    return position


def unravel(position: Index, sizes: Sequence[Index]) -> list[Index]:
    """Returns the index of a row-major position."""
    index = []
    for size in reversed(sizes[1:]):
        index.append(position % size)
        position = position // size
    return [position, *reversed(index)][: len(sizes)]


def shifted(starts: Indices, index: Indices) -> list[Index]:
    return [start + i for start, i in zip(starts, index, strict=True)]


def loops_at(loops: Iterable[Index], index: Iterable[Index]) -> dict[Scalar, Scalar]:
    """Returns the substitution that puts `loops` at `index`. It leaves out loops of size 1."""
    return {loop: i for loop, i in zip(loops, index, strict=True) if loop is not ZERO}


def switch(selector: Index, cases: Iterable[tuple[int, Scalar | int]], default: Scalar) -> Scalar:
    """Returns the value of the case that equals `selector`, or else the default."""
    for case, value in cases:
        default = select(selector.eq(case), value, default)
    return default
