"""Random programs that are valid, and whose results StableHLO defines. A seed gives one."""

from refc.conformance.fuzzing.control import CONTROL
from refc.conformance.fuzzing.large import LARGE
from refc.conformance.fuzzing.steps import STEPS
from refc.conformance.fuzzing.writer import Writer
from refc.elements import Array

_MOST_STEPS = 9


def generate(seed: int, large_share: float = 0.3) -> tuple[str, list[Array]]:
    """MLIR text and its arguments. That share of the programs starts with a `LARGE` pattern."""
    w = Writer(seed)
    if is_large := w.chance(large_share):
        w.choose(LARGE)(w)
    else:
        w.argument(w.shape(), w.element())
    for _ in range(w.between(0, 3) if is_large else w.between(2, _MOST_STEPS)):
        w.choose(CONTROL if w.chance(0.08) else STEPS)(w)
    return w.finish()
