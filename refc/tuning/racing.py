"""Decides whether one candidate is faster than another, on a machine whose speed drifts.

The two take turns, and only the two times within a turn are compared, so a slow spell affects both
alike. A sequential sign test on the turns then gives the verdict.
"""

import math
import statistics
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# The challenger wins a turn only if it takes less than this share of the leader's time. A smaller
# gain may come from where the buffers happen to lie.
_WINNING_RATIO = 0.97
# The challenger wins once its lead in turns is this many standard deviations. A fair coin gets
# there in about 1 race of 500.
_WINNING_SIGMAS = 3.2
_MOST_TURNS = 60  # A challenger that has not won by then has lost.
_FEWEST_TURNS = 3  # No verdict comes sooner. A challenger that is this many turns behind has lost.
# The challenger also wins after this many turns if every ratio is below this bound, which noise
# alone never achieves.
_EARLY_WIN_RATIOS = {3: 0.35, 5: 0.7}


class Verdict(NamedTuple):
    has_won: bool
    ratio: float  # This is the challenger's time divided by the leader's.


def in_turns(first: Callable[[], T], second: Callable[[], T]) -> Iterator[tuple[T, T]]:
    """Yields the results of both functions for ever, and alternates which one runs first."""
    for turn in count():
        if turn % 2:
            later = second()
            yield first(), later
        else:
            yield first(), second()


def race(
    leader: Callable[[], float], challenger: Callable[[], float], has_time: Callable[[], bool]
) -> Verdict | None:
    """Times both functions until the sign test is decided, or returns None if time runs out."""
    ratios, lead = [], 0
    for leader_seconds, challenger_seconds in islice(in_turns(leader, challenger), _MOST_TURNS):
        ratios.append(challenger_seconds / leader_seconds)
        lead += 1 if ratios[-1] < _WINNING_RATIO else -1
        if (turns := len(ratios)) < _FEWEST_TURNS:
            continue
        wins_early = max(ratios) < _EARLY_WIN_RATIOS.get(turns, 0)
        if wins_early or lead >= _WINNING_SIGMAS * math.sqrt(turns):
            return Verdict(True, statistics.median(ratios))
        if lead <= -_FEWEST_TURNS:
            break
        if not has_time():
            return None
    return Verdict(False, statistics.median(ratios))
