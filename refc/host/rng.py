"""The counter that keys `stablehlo.rng`. It is a global, which each call advances."""

import operator
from typing import NamedTuple

import numpy as np

from refc.errors import ArgumentError

RNG_COUNTER = "refc.rng"  # This is the global's name.
_CALLS_OF_A_RANK = 2**48  # Each rank has a range of the counter that is this long.


class RngCounter(NamedTuple):
    first: int  # The counter has this value in a module's first call.
    rank: int = 0

    @staticmethod
    def seeded(seed: int | None) -> "RngCounter":
        """The seed is hashed, or the calls of seed 1 would repeat those of seed 0."""
        try:
            sequence = np.random.SeedSequence(None if seed is None else operator.index(seed))
        except (TypeError, ValueError):
            raise ArgumentError(f"a seed is an integer from 0, not {seed!r:.80}") from None
        return RngCounter(int(sequence.generate_state(1, np.uint64).view(np.int64)[0]))

    @property
    def offset(self) -> int:
        """A function that is written for one rank adds this to the counter."""
        return self.rank * _CALLS_OF_A_RANK
