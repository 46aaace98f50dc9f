"""This module emits an online softmax, which sees each row one tile at a time.

Weights are taken relative to a running maximum, which is the greatest logit so far or near it.
Whenever that is raised, all that has been summed shrinks to match. The division by the weights'
total comes last.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from refc.codegen.builder import Estimated, Variable
from refc.codegen.schedules.gpu.contraction.mma import BlockMma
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
_SLACK = 4  # A logit may pass the maximum by this before that is raised. An f16 holds its weight.
_CHAINS = 4  # A thread reduces in so many independent chains, as each step waits for the last.


class OnlineSoftmax:
    """`scores` holds logits, and then weights. `output` has the same rows, and sums the values."""

    def __init__(self, scores: BlockMma, output: BlockMma, logit: Scalar, is_rounded: bool) -> None:
        """`is_rounded` says that the weights become 16-bit floats, so a rough `exp` will do."""
        self._partners, self._dispatch, b = scores.row_partners, scores.dispatch, scores.b
        self._estimates = is_rounded and self._dispatch.gpu.estimates
        scaled = _in_base_2(logit) if self._estimates else None
        self.logit = logit if scaled is None else scaled  # `scores` must hold this formula.
        self._is_in_base_2 = scaled is not None
        self._slack = _SLACK if is_rounded else 0
        self._scores, self._output = _rows_of(scores), _rows_of(output)
        self.maxima = [b.variable(constant(-math.inf, F32), "row_max") for _ in self._scores]
        # Each thread totals only its own weights, until the end.
        self._totals = [b.variable(constant(0, F32), "total") for _ in self._scores]
        self._shared = None
        if self._partners and max(self._partners) >= self._dispatch.subgroup:
            count = len(self._scores) * self._dispatch.threads
            self._shared = self._dispatch.shared(F32, count, "row_values")

    def update(self) -> None:
        """Turns a tile's logits into weights, and rescales what was summed before if need be."""
        logits = [[x.get() for x in row] for row in self._scores]
        highest = self._all_reduce_rows("max", [_reduce("max", row) for row in logits])
        rises = [x - row_max.get() for x, row_max in zip(highest, self.maxima, strict=True)]
        with self._dispatch.b.when(~all_of(rise <= self._slack for rise in rises)):
            for n, row_max in enumerate(self.maxima):
                before = row_max.get()
                row_max.set(maximum(before, highest[n]))
                _scale([self._totals[n], *self._output[n]], self._exp(before - _shift(row_max)))
        for n, row in enumerate(self._scores):
            shift = _shift(self.maxima[n])
            weights = [self._exp(logit - shift) for logit in logits[n]]
            for variable, weight in zip(row, weights, strict=True):
                variable.set(weight)
            self._totals[n].set(self._totals[n].get() + _reduce("add", weights))

    def is_finite(self) -> Scalar:
        """Returns whether all of this thread's sums of values are finite."""
        return _reduce("add", [abs(x.get()) for sums in self._output for x in sums]) < math.inf

    def normalize(self) -> None:
        totals = self._all_reduce_rows("add", [total.get() for total in self._totals])
        for sums, total in zip(self._output, totals, strict=True):
            _scale(sums, 1 / total)

    def _exp(self, x: Scalar) -> Scalar:
        if self._estimates:
            return Estimated(F32, (x if self._is_in_base_2 else x * _LOG2_E,), "exp2")
        return apply("exp", x)

    def _all_reduce_rows(self, primitive: str, values: list[Scalar]) -> list[Scalar]:
        """Combines each row's value over the threads of that row. Every thread must run this."""
        dispatch, b, thread = self._dispatch, self._dispatch.b, self._dispatch.thread
        if self._shared is None:
            for distance in self._partners:
                values = [apply(primitive, x, dispatch.shuffle_xor(x, distance)) for x in values]
            return values
        for n, value in enumerate(values):
            b.store(self._shared, n * dispatch.threads + thread, value)
        dispatch.barrier()
        spacing, count = self._partners[0], 1 << len(self._partners)
        first = thread - thread // spacing % count * spacing
        return [
            _reduce(primitive, [b.load(self._shared, at + spacing * n) for n in range(count)])
            for at in (row * dispatch.threads + first for row in range(len(values)))
        ]


def _shift(row_max: Variable) -> Scalar:
    """Returns what to subtract from logits. It avoids -inf, since -inf less -inf is NaN."""
    value = row_max.get()
    return select(value.eq(-math.inf), 0, value)


def _scale(variables: Sequence[Variable], factor: Scalar) -> None:
    for variable in variables:
        variable.set(variable.get() * factor)


def _rows_of(mma: BlockMma) -> list[list[Variable]]:
    rows: dict[Index, list[Variable]] = defaultdict(list)
    for fragment in mma.fragments:
        rows[fragment.row] += fragment.sums
    return list(rows.values())


def _reduce(primitive: str, values: Sequence[Scalar]) -> Scalar:
    combine, chains = partial(apply, primitive), range(min(len(values), _CHAINS))
    return reduce(combine, (reduce(combine, values[n::_CHAINS]) for n in chains))


def _in_base_2(logit: Scalar) -> Scalar | None:
    """Returns `logit * log2(e)` if that costs nothing, because only its constants change."""
    match logit:
        case Constant():
            value, most = float(logit.value), float(np.finfo(np.float32).max)
            return constant(
                min(max(value * _LOG2_E, -most), most) if math.isfinite(value) else value, F32
            )
        case Apply(primitive="select", args=(condition, x, y)) if logit.type is F32:
            first, second = _in_base_2(x), _in_base_2(y)
            return None if first is None or second is None else select(condition, first, second)
        case Apply(primitive="mul" | "div", args=(x, Constant() as y)) if x is SCORE and y.value:
            return x * (_LOG2_E * float(y.value) ** (1 if logit.primitive == "mul" else -1))
    return None
