"""A softmax that sees its row a block at a time.

Weights are taken relative to a peak, which is the greatest logit so far or near it. Whenever that
is raised, all that has been summed shrinks to match. The division by the weights' total comes last.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from refc.codegen.builder import Estimated, Variable
from refc.codegen.schedules.gpu.tiles import Tile
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import (
    Apply,
    Constant,
    Index,
    Scalar,
    all_of,
    apply,
    constant,
    maximum,
    select,
)
from refc.lowering.analysis.softmax import SCORE

_LOG2_E = math.log2(math.e)
_SLACK = 4  # by which a logit may pass the peak before that is raised: f16 holds such a weight


def _shift(peak: Variable) -> Scalar:
    """A row may be hidden so far, and -inf less itself is NaN."""
    value = peak.get()
    return select(value.eq(-math.inf), 0, value)


def _scale(variables: Sequence[Variable], factor: Scalar) -> None:
    for variable in variables:
        variable.set(variable.get() * factor)


def _rows_of(tile: Tile) -> list[list[Variable]]:
    rows: dict[Index, list[Variable]] = defaultdict(list)
    for run in tile.runs:
        rows[run.row] += run.totals
    return list(rows.values())


def _tree(primitive: str, values: Sequence[Scalar]) -> Scalar:
    """Four chains at once, since each step waits for the one before."""
    combine = partial(apply, primitive)
    return reduce(combine, (reduce(combine, values[n::4]) for n in range(min(len(values), 4))))


def _in_base_2(logit: Scalar) -> Scalar | None:
    """`logit * log2(e)`, if that takes no more steps, as only its constants change."""
    if isinstance(logit, Constant):
        value, most = float(logit.value), float(np.finfo(np.float32).max)
        scaled = value * _LOG2_E
        return constant(min(max(scaled, -most), most) if math.isfinite(value) else value, F32)
    if not isinstance(logit, Apply) or logit.type is not F32:
        return None
    x, y = logit.args[logit.primitive == "select"], logit.args[-1]
    if logit.primitive == "select":
        first, second = _in_base_2(x), _in_base_2(y)
        return None if first is None or second is None else select(logit.args[0], first, second)
    if logit.primitive in ("mul", "div") and x is SCORE and isinstance(y, Constant) and y.value:
        return x * (_LOG2_E * float(y.value) ** (1 if logit.primitive == "mul" else -1))
    return None


class RunningSoftmax:
    """`scores` holds logits, and then weights. `mixed` has the same rows, and sums the values."""

    def __init__(self, scores: Tile, mixed: Tile, logit: Scalar, is_rough: bool) -> None:
        """With `is_rough`, the weights will be rounded to 16 bits."""
        self._tile, self._groups, b = scores, scores.groups, scores.b
        self._estimates = is_rough and self._groups.gpu.estimates
        scaled = _in_base_2(logit) if self._estimates else None
        self.logit = logit if scaled is None else scaled  # what `scores` must hold
        self._is_in_base_2 = scaled is not None
        self._slack = _SLACK if is_rough else 0
        self._rows, self._mixed = _rows_of(scores), _rows_of(mixed)
        self.peaks = [b.variable(constant(-math.inf, F32), "peak") for _ in self._rows]
        self._totals = [b.variable(constant(0, F32), "total") for _ in self._rows]  # of this thread
        self._board = None
        if scores.sharers and max(scores.sharers) >= self._groups.subgroup:
            self._board = self._groups.shared(F32, len(self._rows) * self._groups.threads, "board")

    def weigh(self) -> None:
        """Turns the logits into weights."""
        logits = [[x.get() for x in row] for row in self._rows]
        highest = self._across_rows("max", [_tree("max", row) for row in logits])
        rises = [x - peak.get() for x, peak in zip(highest, self.peaks, strict=True)]
        with self._groups.b.when(~all_of(rise <= self._slack for rise in rises)):
            for n, peak in enumerate(self.peaks):
                before = peak.get()
                peak.set(maximum(before, highest[n]))
                _scale([self._totals[n], *self._mixed[n]], self._exp(before - _shift(peak)))
        for n, row in enumerate(self._rows):
            shift = _shift(self.peaks[n])
            weights = [self._exp(logit - shift) for logit in logits[n]]
            for variable, weight in zip(row, weights, strict=True):
                variable.set(weight)
            self._totals[n].set(self._totals[n].get() + _tree("add", weights))

    def is_finite(self) -> Scalar:
        """Whether all of this thread's sums of values are."""
        return _tree("add", [abs(x.get()) for sums in self._mixed for x in sums]) < math.inf

    def divide(self) -> None:
        totals = self._across_rows("add", [total.get() for total in self._totals])
        for sums, total in zip(self._mixed, totals, strict=True):
            _scale(sums, 1 / total)

    def _exp(self, x: Scalar) -> Scalar:
        if self._estimates:
            return Estimated(F32, (x if self._is_in_base_2 else x * _LOG2_E,), "exp2")
        return apply("exp", x)

    def _across_rows(self, primitive: str, values: list[Scalar]) -> list[Scalar]:
        """Each combined with those of the other threads in its row. All threads must come here."""
        groups, b = self._groups, self._groups.b
        if self._board is None:
            for distance in self._tile.sharers:
                values = [apply(primitive, x, groups.exchange(x, distance)) for x in values]
            return values
        for n, value in enumerate(values):
            b.store(self._board, n * groups.threads + groups.thread, value)
        groups.barrier()
        nearest, count = self._tile.sharers[0], 1 << len(self._tile.sharers)
        first = groups.thread - groups.thread // nearest % count * nearest
        return [
            _tree(primitive, [b.load(self._board, at + nearest * n) for n in range(count)])
            for at in (row * groups.threads + first for row in range(len(values)))
        ]
