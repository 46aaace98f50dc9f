"""This module lowers the attention of `iree_linalg_ext` and `tm_tensor`."""

import math
from collections.abc import Callable, Sequence

from refc.dialects.core.op import Value
from refc.dialects.linalg_ext.attention import AnyAttention, OnlineAttention, Point
from refc.dialects.scalar.expression import (
    TRUE,
    Index,
    Scalar,
    apply,
    constant,
    maximum,
    read,
    select,
)
from refc.dialects.scalar.indices import Indices
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.bodies import SCOPE

Formula = Callable[[Point], Scalar]


class _Nests:
    """Builds nests over the loops of an attention. A tensor is read as a function of a point."""

    def __init__(self, op: AnyAttention, b: Builder) -> None:
        self.op, self.b, self.loops, self.type = op, b, op.loops, op.working_type
        self.sizes = {d: b.equal(*sizes) for d, sizes in op.sizes_by_loop(SCOPE).items()}

    def reader(self, value: Value, loops: Sequence[int]) -> Formula:
        return lambda at: read(value, [at[d] for d in loops])

    def tabulate(self, loops: Sequence[int], element: Formula) -> Value:
        def at_index(*index: Index) -> Scalar:
            return element(dict(zip(loops, index, strict=True)))

        return self.b.tabulate([self.sizes[d] for d in loops], at_index)

    def for_each_score(self, element: Formula) -> tuple[Value, Formula]:
        value = self.tabulate(self.loops.scores, element)
        return value, self.reader(value, self.loops.scores)

    def fold_keys(self, start: Scalar, step: Callable[[Scalar, Point], Scalar]) -> Formula:
        def at_index(held: list[Scalar], i: Indices, k: Indices) -> list[Scalar]:
            return [step(held[0], dict(zip(self.loops.scores, (*i, *k), strict=True)))]

        rows, keys = ([self.sizes[d] for d in each] for each in (self.loops.rows, self.loops.keys))
        return self.reader(self.b.fold(rows, keys, [start], at_index)[0], self.loops.rows)

    def contract(
        self, values: Sequence[Value], loops: Sequence[Sequence[int]], kept: Sequence[int]
    ) -> Formula:
        order = list(dict.fromkeys((*kept, *loops[0], *loops[1])))
        renamed = [list(map(order.index, each)) for each in loops]
        return self.reader(self.b.contract(values, renamed, len(kept), self.type), kept)

    def scores(self) -> Formula:
        loops = self.loops
        product = self.contract(self.op.ins[:2], [loops.query, loops.key], loops.scores)
        return self.for_each_score(lambda at: self.op.score(SCOPE, product(at), at))[1]

    def greatest(self, term: Formula) -> Formula:
        start = constant(-math.inf, self.type)
        return self.fold_keys(start, lambda held, at: maximum(held, term(at)))

    def total(self, term: Formula) -> Formula:
        return self.fold_keys(constant(0, self.type), lambda held, at: held + term(at))

    def weighted(self, weights: Value) -> Formula:
        loops = self.loops
        return self.contract([weights, self.op.ins[2]], [loops.scores, loops.value], loops.out)


@lowers(AnyAttention)
def attention(op: AnyAttention, b: Builder) -> Value:
    """The op becomes two products with a softmax between them, which `fuse-attention` finds."""
    nests = _Nests(op, b)
    is_open = None
    if op.masks and op.zeroes_empty_rows:
        is_open = nests.fold_keys(~TRUE, lambda held, at: held | op.keeps(at))
    score = nests.scores()
    peak = nests.greatest(score)
    _, power = nests.for_each_score(lambda at: apply("exp", score(at) - peak(at)))
    total = nests.total(power)
    weighted = nests.weighted(nests.for_each_score(lambda at: power(at) / total(at))[0])

    def element(at: Point) -> Scalar:
        x = weighted(at).to(op.element_type)
        return select(is_open(at), x, 0) if is_open else x

    return nests.tabulate(op.loops.out, element)


@lowers(OnlineAttention)
def online_attention(op: OnlineAttention, b: Builder) -> Sequence[Value]:
    """The old sums shrink by as much as the greatest score grows, and the new keys are added."""
    nests, out_loops = _Nests(op, b), [op.loops.out, *op.loops.totals]
    old_weighted, old_peak, old_total = map(nests.reader, op.outs, out_loops)
    score = nests.scores()
    greatest = nests.greatest(score)

    def peak(at: Point) -> Scalar:
        return maximum(old_peak(at).to(nests.type), greatest(at) / op.unit)

    def decayed(old: Formula, at: Point) -> Scalar:
        growth = peak(at) - old_peak(at).to(nests.type)
        return old(at).to(nests.type) * apply("exp", growth * -op.unit)

    powers, power = nests.for_each_score(
        lambda at: apply("exp", (score(at) / op.unit - peak(at)) * op.unit)
    )
    total, weighted = nests.total(power), nests.weighted(powers)
    formulas: list[Formula] = [
        lambda at: decayed(old_weighted, at) + weighted(at),
        peak,
        lambda at: decayed(old_total, at) + total(at),
    ]
    return b.rounded(list(map(nests.tabulate, out_loops, formulas)), op.results)
