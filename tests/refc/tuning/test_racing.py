import math
import random
from itertools import count

from refc.tuning.racing import race


def wins(ratio, races=200):
    """On a machine whose speed drifts by half, and jitters by a tenth."""
    chance, clock = random.Random(0), count()

    def seconds():
        return (1.25 + 0.25 * math.sin(next(clock) / 9)) * chance.uniform(0.95, 1.05)

    verdicts = (race(seconds, lambda: ratio * seconds(), lambda: True) for _ in range(races))
    return sum(verdict.has_won for verdict in verdicts)


def test_noise_wins_nothing_and_a_tenth_wins_through_it():
    assert wins(1) == wins(1.1) == 0
    assert wins(0.9) >= 195


def test_only_a_rout_is_decided_without_time():
    assert race(lambda: 1, lambda: 0.8, lambda: False) is None
    assert race(lambda: 1, lambda: 0.1, lambda: False) == (True, 0.1)
    turns_left = iter([True, True])
    assert race(lambda: 1, lambda: 0.6, lambda: next(turns_left)) == (True, 0.6)
