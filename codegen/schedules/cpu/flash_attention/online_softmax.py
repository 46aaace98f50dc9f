"""This module takes the softmax of a panel of queries, a block of keys at a time.

Each query has a peak and a total, and a key's weight is `exp(logit - peak)`. When a logit rises
well above the peak, the peak follows it, and what has been summed so far is scaled down to match.

A query whose peak is not finite gets weights of 0, and so a total of 0. Dividing by that gives the
NaN of a plain softmax, and not dividing gives the zeros of a safe one.
"""

import math
from collections.abc import Callable

from refc.codegen.math.exponential import LOG2_E, short_exp2
from refc.codegen.schedules.cpu.flash_attention.tiling import Tiling
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import (
    FALSE,
    Index,
    Scalar,
    apply,
    constant,
    maximum,
    select,
    substitute,
)
from refc.dialects.scalar.formulas.floats import is_nan
from refc.lowering.analysis.softmax import PEAK, Softmax

_SLACK = 4  # A logit may exceed its peak by this much, so that the sums are seldom rescaled.
_UNDERFLOW = -103.97  # In f32, e to anything lower is 0.
_LEAST_EXPONENT = -125  # A weight below 2 to this is raised to that, since subnormals are slow.
_MOST_KEYS = 1 << 20  # A dynamic number of keys is taken to be no more than this.
_LOWEST = constant(-math.inf, F32)


class OnlineSoftmax:
    """Holds a unit's peaks and totals. Each method takes the number of a panel's first query."""

    def __init__(self, dispatch: CpuDispatch, tiling: Tiling, keys: Index) -> None:
        self.b, self.width, self.keys = dispatch.b, tiling.width, keys
        self.peaks, self.totals = (
            dispatch.scratch(F32, tiling.block_queries, name) for name in ("peaks", "totals")
        )
        # Weights are scaled so that their total is below 1, and a sum of values cannot overflow.
        self.scale = -math.ceil(math.log2((keys.known or _MOST_KEYS) * math.exp(_SLACK)))
        self.least = (_LEAST_EXPONENT - self.scale) / LOG2_E

    def start(self, at: Index) -> None:
        self.b.store(self.peaks, at, _LOWEST, self.width)
        self.b.store(self.totals, at, constant(0, F32), self.width)

    def trimmed(self, count: Index, is_needed: Callable[[Index], Scalar]) -> Index:
        """Returns how many of `count` keys are left without the last ones that no query needs."""
        b, left = self.b, self.b.variable(count, "needed")

        def ends_needlessly() -> Scalar:
            n = left.get()
            return (n > 0) & ~b.across_lanes("or", is_needed(maximum(n - 1, 0)))

        with b.while_loop(ends_needlessly):
            left.set(left.get() - 1)
        return b.named(left.get(), "count")

    def raise_peaks(
        self,
        at: Index,
        scores: Value,
        count: Index,
        logit: Callable[[Index], Scalar],
        sums: Value,
        columns: Index,
    ) -> Scalar:
        """Turns a block's scores into logits, and returns peaks that suit them."""
        b, width = self.b, self.width
        # IEEE's maximum takes several instructions on x86, so NaNs are collected apart.
        most, nan = (b.variable(_LOWEST, name, width) for name in ("most", "nan"))
        with b.loop("key", 0, count) as n:
            x, so_far = b.named(logit(n), "logit"), most.get()
            b.store(scores, n * width, x, width)
            most.set(select(so_far > x, so_far, x))
            nan.set(select(is_nan(x), x, nan.get()))
        old, found = b.load(self.peaks, at, width), maximum(most.get(), nan.get())
        with b.when(b.across_lanes("or", ~(found <= old + _SLACK))):
            new = maximum(old, found)
            factor = b.named(select(abs(new) < math.inf, apply("exp", old - new), 0), "factor")
            b.store(self.peaks, at, new, width)
            total = b.load(self.totals, at, width)
            b.store(self.totals, at, total * factor, width)
            with b.when(b.across_lanes("or", total > 0)), b.loop("column", 0, columns) as n:
                b.store(sums, n * width, b.load(sums, n * width, width) * factor, width)
        return b.load(self.peaks, at, width)

    def weigh(
        self, at: Index, logits: Value, count: Index, peaks: Scalar, may_skip: Scalar
    ) -> Index:
        """Turns a block's logits into weights. Returns how many keys must be summed."""
        b, width = self.b, self.width

        def power(n: Index) -> Scalar:
            return b.load(logits, n * width, width) - peaks

        if may_skip is not FALSE:
            count = self.trimmed(count, lambda n: (power(n) > _UNDERFLOW) | ~may_skip)
        total = b.variable(constant(0, F32), "total", width)
        with b.loop("key", 0, count) as n:
            x = power(n)
            weight = short_exp2(select(x > self.least, x, self.least), LOG2_E, self.scale)
            weight = b.named(select(x > _UNDERFLOW, weight, 0), "weight")
            b.store(logits, n * width, weight, width)
            total.set(total.get() + weight)
        b.store(self.totals, at, b.load(self.totals, at, width) + total.get(), width)
        return count

    def inverses(self, at: Index, softmax: Softmax) -> Value:
        """Returns the factors that turn a panel's sums into results. They replace the totals."""
        b, width = self.b, self.width
        [is_zero] = substitute([softmax.gives_zeros], {PEAK: b.load(self.peaks, at, width)})
        is_zero |= FALSE if softmax.divides_last else self.keys.eq(0)
        b.store(self.totals, at, select(is_zero, 1, 1 / b.load(self.totals, at, width)), width)
        return b.offset(self.totals, at)
