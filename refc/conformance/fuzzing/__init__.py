"""Generates random programs that are valid, and whose results StableHLO defines.

A `Writer` holds the program's text and its random state. `steps`, `control` and `large` choose what
comes next, and `ops` spells each op. The same seed always gives the same program.
"""

from refc.conformance.fuzzing.control import CONTROL
from refc.conformance.fuzzing.large import LARGE
from refc.conformance.fuzzing.steps import STEPS
from refc.conformance.fuzzing.writer import Writer
from refc.elements import Array

_MOST_STEPS = 9  # A program without a large op takes at most this many steps.


def generate(seed: int, large_share: float = 0.3) -> tuple[str, list[Array]]:
    """Returns MLIR text and its arguments. `large_share` of the programs start with a large op."""
    w = Writer(seed)
    if is_large := w.chance(large_share):
        w.choose(LARGE)(w)
    else:
        w.argument(w.shape(), w.element())
    for _ in range(w.between(0, 3) if is_large else w.between(2, _MOST_STEPS)):
        w.choose(CONTROL if w.chance(0.08) else STEPS)(w)
    return w.finish()
