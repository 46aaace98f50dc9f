"""The body of an input op as expressions, with the checks that it makes at each point."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Block

from refc.dialects import linalg
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.core.types import I32, INDEX, ElementType
from refc.dialects.linalg.machine import Machine
from refc.dialects.linalg.nest import accumulators, loops_over
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Accumulator,
    Index,
    Loop,
    Scalar,
    all_of,
    apply,
    cast,
    constant,
    loops_in,
    minimum,
    nodes,
    read,
    select,
    substitute,
    terms_of,
)
from refc.dialects.scalar.ranges import bounds, within
from refc.dialects.upstream import arith, cf, scf, tensor
from refc.dialects.upstream.expressions import expression_of
from refc.dialects.upstream.scalars import ScalarFormula

_MOST_UNROLLED_STEPS = 1024


class Guarded(scf.Choice):
    """`scf.if` in a body. Both regions are computed, and only the chosen one can fail."""

    name = "linalg_ext.if"


class Unrolled(scf.Counting):
    """`scf.for` in a body. Each step that it may take is computed, and guarded likewise."""

    name = "linalg_ext.for"


class Check(NamedTuple):
    holds: Scalar
    message: str


class Point:
    """One point of some loops. It gathers checks, which `enforce` then makes at all points."""

    def __init__(self, m: Machine, sizes: Sequence[Index]) -> None:
        self.m, self.sizes, self.loops = m, sizes, loops_over(sizes)
        self.checks: list[Check] = []
        self._known: dict[Value, Scalar] = {}
        self._unrolled_steps = 0.0

    def read(self, value: Value, index: Sequence[Index], guard: Scalar = TRUE) -> Scalar:
        for i, size in zip(index, self.m.shape(value), strict=True):
            self.keep_within(i, size, guard)
        return read(value, index)

    def keep_within(self, index: Index, size: Index, guard: Scalar = TRUE) -> None:
        """An affine index is checked at its extremes alone, which the host can do."""
        holds, (terms, offset) = within(index, size), terms_of(index)
        if holds is not TRUE and guard is TRUE and all(isinstance(t, Loop) for t in terms):
            reaches = [(t.size - 1, k) for t, k in terms.items() if isinstance(t, Loop)]
            least = sum((last * k for last, k in reaches if k < 0), constant(offset))
            greatest = sum((last * k for last, k in reaches if k > 0), constant(offset))
            holds = (least >= 0) & (greatest < size)
        self.checks.append(Check(~guard | holds, f"{self.m.op.name} has an index out of range"))

    def run(self, block: Block, arguments: Sequence[Scalar], guard: Scalar = TRUE) -> list[Scalar]:
        """What a block of scalar ops yields."""
        self._known.update(zip(block.args, arguments, strict=True))
        for op in ops_of(block)[:-1]:
            self._known.update(zip(op.results, self._results(op, guard), strict=True))
        return self._lifted(yielded(block))

    def _lifted(self, values: Sequence[Value]) -> list[Scalar]:
        return [self._known[x] if x in self._known else self.m.scalar(x) for x in values]

    def _results(self, op: Op, guard: Scalar) -> list[Scalar]:
        if all(isinstance(type, ElementType) for type in op.result_types):
            xs = self._lifted([x for x in op.operands if isinstance(x.type, ElementType)])
            match op:
                case arith.Arithmetic() if op.primitive in ("convert", "bitcast"):
                    return [cast(op.primitive, xs[0], op.element_type)]
                case arith.Arithmetic():
                    return [apply(op.primitive, *xs)]
                case arith.Constant() if isinstance(op.value, NumberAttr):
                    return [expression_of(op.result)]
                case ScalarFormula():
                    return [op.formula(*xs)]
                case linalg.Index() if op.dim < len(self.loops):
                    return [self.loops[op.dim]]
                case tensor.Extract():
                    return [self.read(op.tensor, xs, guard)]
                case tensor.Dim() if xs[0].known in range(len(shape := self.m.shape(op.source))):
                    return [shape[xs[0].known or 0]]
                case cf.Assert():
                    self.checks.append(Check(~guard | xs[0], op.msg))
                    return []
                case Guarded():
                    first = self.run(op.then, [], guard & xs[0])
                    second = self.run(op.otherwise, [], guard & ~xs[0])
                    return [select(xs[0], *pair) for pair in zip(first, second, strict=True)]
                case Unrolled():
                    return self._unroll(op, xs, guard)
        raise op.error(f"is not supported in the body of {self.m.op.name}")

    def _unroll(self, op: Unrolled, operands: Sequence[Scalar], guard: Scalar) -> list[Scalar]:
        lower, upper, step, *values = operands
        if step.known is None or step.known <= 0:
            raise op.error("in a body needs a positive constant step")
        span = max(bounds(upper - lower)[1], 0)
        self._unrolled_steps += min(span / step.known, _MOST_UNROLLED_STEPS + 1)
        if self._unrolled_steps > _MOST_UNROLLED_STEPS:
            limit = f"known to take at most {_MOST_UNROLLED_STEPS} steps"
            raise op.error(f"in a body is not supported unless it is {limit}")
        for offset in range(0, int(span), step.known):
            runs = lower + offset < upper
            following = self.run(op.body, [lower + offset, *values], guard & runs)
            values = [select(runs, *pair) for pair in zip(following, values, strict=True)]
        return values

    def enforce(self) -> None:
        """Those that vary from point to point share one reduction, to the first that fails."""
        m, checks = self.m, [c for c in dict.fromkeys(self.checks) if c.holds is not TRUE]
        if any(isinstance(node, Accumulator) for node in nodes(c.holds for c in checks)):
            raise m.op.error("does not support a check or an index that depends on a running total")
        is_empty = ~all_of(size > 0 for size in self.sizes)
        varying = [check for check in checks if loops_in(check.holds)]
        failed = self._first_failure(varying) if varying else ZERO
        for check in checks:
            holds = failed.ne(varying.index(check)) if check in varying else check.holds
            m.check(is_empty | holds, check.message)

    def _first_failure(self, checks: Sequence[Check]) -> Index:
        failed = none = constant(len(checks), I32)
        for position, check in reversed(list(enumerate(checks))):
            failed = select(check.holds, failed, position)
        sizes, renamed = self.reordered(sorted(loops_in(failed)))
        least = minimum(accumulators([I32])[0], substitute([failed], renamed)[0])
        [found] = self.m.fold(sizes, 0, [least], [none])
        return self.m.leaf(read(found, ()).to(INDEX))

    def reordered(self, order: Sequence[int]) -> tuple[list[Index], dict[Scalar, Scalar]]:
        """The sizes of these loops in this order, and the counter that each then has."""
        sizes = [self.sizes[d] for d in order]
        pairs = zip((self.loops[d] for d in order), loops_over(sizes), strict=True)
        return sizes, {old: new for old, new in pairs if old is not ZERO}


def check_body(
    op: Op, body: Block, takes: Sequence[ElementType], yields: Sequence[ElementType]
) -> None:
    op.require(body.arg_types == tuple(takes), f"the body takes {_listed(takes)}")
    gives = [value.type for value in yielded(body)]
    op.require(gives == list(yields), f"the body yields {_listed(yields)}")


def _listed(types: Sequence[ElementType]) -> str:
    return f"({', '.join(map(str, types))})"
