"""This module says what is sure to happen before what, as a device that runs ahead would see it.

The interpreter runs each op at once, in program order. A device need not. So each op runs at a
`Moment`, and two moments are ordered only if the program orders them: by a timepoint that one waits
for, by a wait on the host, or by their places in one execute region.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple


@dataclass(eq=False)
class Timepoint:
    after: Sequence[Timepoint] = ()
    is_reached: bool = False  # The host has waited for it.
    _age: int = field(default_factory=count().__next__)
    _followed: set[Timepoint] = field(default_factory=set)  # This caches `follows`.

    def reach(self) -> None:
        stack = [self]
        while stack:
            point = stack.pop()
            stack += point.after
            point.is_reached, point.after, point._followed = True, (), set()

    def follows(self, earlier: Timepoint) -> bool:
        """Returns whether this timepoint waits for `earlier`, directly or through others."""
        seen, stack = set[Timepoint](), [self]
        while stack:
            if (point := stack.pop()) is earlier or earlier in point._followed:
                self._followed.add(earlier)
                return True
            if point._age > earlier._age and point not in seen:
                seen.add(point)
                stack += point.after
        return False


class Moment(NamedTuple):
    done: Timepoint  # The submission that holds the op is complete at this timepoint.
    device: str | None = None
    # Each concurrent region around the op is listed, with its member that holds the op.
    lanes: tuple[tuple[object, object], ...] = ()

    def is_beside(self, other: Moment) -> bool:
        """Returns whether the two are in different members of one concurrent region."""
        pairs = zip(self.lanes, other.lanes, strict=False)
        return any(mine[0] is theirs[0] and mine[1] is not theirs[1] for mine, theirs in pairs)

    def follows(self, earlier: Moment) -> bool:
        if self.done is earlier.done:
            return not self.is_beside(earlier)
        return earlier.done.is_reached or self.done.follows(earlier.done)


HOST = Moment(Timepoint(is_reached=True))  # What the host does is complete at once.
_now = ContextVar[Moment]("now", default=HOST)
now = _now.get


@contextmanager
def at(moment: Moment) -> Iterator[Timepoint]:
    token = _now.set(moment)
    try:
        yield moment.done
    finally:
        _now.reset(token)


def submission(awaited: Sequence[Timepoint], device: str | None = None) -> Moment:
    """Returns the moment of new work that starts once the `awaited` timepoints are reached."""
    return Moment(Timepoint(awaited), device)
