"""Whether one thing is faster than another, on a machine whose speed drifts.

The two take turns, and only the times within a turn are compared.
"""

import math
import statistics
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_MARGIN = 0.97  # a turn is won only by more than the luck of where buffers lie
_SIGMAS = 3.2  # of the lead in turns won, which a fair coin reaches in about 1 race of 500
_MOST_TURNS = 60
_FEWEST_TURNS = 3
_ROUTS = {3: 0.35, 5: 0.7}  # after so many turns, a ratio that no noise gives in all of them


class Verdict(NamedTuple):
    has_won: bool
    ratio: float  # of the challenger's time to the leader's


def in_turns(first: Callable[[], T], second: Callable[[], T]) -> Iterator[tuple[T, T]]:
    """Each goes first in every other turn."""
    for turn in count():
        if turn % 2:
            later = second()
            yield first(), later
        else:
            yield first(), second()


def race(
    leader: Callable[[], float], challenger: Callable[[], float], has_time: Callable[[], bool]
) -> Verdict | None:
    """A sign test that stops once it is decided. None if time runs out first."""
    ratios, lead = [], 0
    for held, new in islice(in_turns(leader, challenger), _MOST_TURNS):
        ratios.append(new / held)
        lead += 1 if ratios[-1] < _MARGIN else -1
        if (turns := len(ratios)) < _FEWEST_TURNS:
            continue
        if lead >= _SIGMAS * math.sqrt(turns) or max(ratios) < _ROUTS.get(turns, 0):
            return Verdict(True, statistics.median(ratios))
        if lead <= -_FEWEST_TURNS:
            break
        if not has_time():
            return None
    return Verdict(False, statistics.median(ratios))
