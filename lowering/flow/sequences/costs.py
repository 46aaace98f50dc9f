"""This module estimates what it would take for one thread to run an op inside a sequence."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.core.types import ElementType, TensorType, type_of
from refc.dialects.iree.hints import hint_of
from refc.dialects.linalg.nest import combiners
from refc.dialects.linalg.routines.op import SmallMatrices
from refc.dialects.scalar.expression import loops_in, product, reads_in
from refc.dialects.upstream import arith, scf, tensor
from refc.lowering.analysis.estimates import estimate
from refc.lowering.analysis.grouping import non_unit_indices
from refc.lowering.analysis.last_uses import LastUses, earlier_version, first_version, viewed
from refc.lowering.analysis.unrolling import is_unrolled, ops_per_point
from refc.lowering.flow.sequences.trip_counts import TripCounts

# A dispatch returns after so many scalar ops, which take a fraction of a second on any target.
# Only then can the host notice Ctrl-C, and a GPU's watchdog be sure that the kernel is alive.
MOST_WORK = 1 << 24
_MOST_CODE = 1 << 14  # A kernel of more scalar ops takes too long to compile.
_MOST_DEPTH = 16  # Python allows 20 nested loops, and a schedule may add a few to a nest's own.
_SHORTEST_SUMMED_ROW = 32  # A shorter row takes longer to reduce across lanes than to load.
_SORT_OPS = 8  # A comparison and a move take about so many scalar ops.
_MOST_PROBLEMS = 2  # A larger batch of small matrices is quicker in the vectors of its own kernel.
_ROUTINE_OPS = 16  # A routine takes about so many scalar ops for each element and each row.
_ROUTINE_CODE, _ROUTINE_DEPTH = 500, 6  # Its code has about this size, and nests so deeply.


class Limits(NamedTuple):
    """Says how large a dispatch may be on one kind of target, to be better off in a sequence."""

    work: int  # A dispatch takes at most so many scalar ops,
    scalar_work: int  # or so many if it has no loop that runs well in vectors.
    products: int  # A contraction, which has a better schedule of its own, has so many points.
    tensors: float  # A sequence has so many operands.


@dataclass(frozen=True)
class Cost:
    """The scalar ops that run at worst, those that are compiled, and the depth of the nesting."""

    work: float = 0
    code: int = 0
    depth: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.work + other.work, self.code + other.code, max(self.depth, other.depth))

    @property
    def fits(self) -> bool:
        """Whether one kernel can do this much."""
        return self.work <= MOST_WORK and self.code <= _MOST_CODE and self.depth <= _MOST_DEPTH


_UNFIT = Cost(math.inf)


class Costs:
    """Remembers the cost of each op, as it was when it was first asked for."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self._known = limits, dict[Op, Cost]()
        self.trips, self._uses = TripCounts(), LastUses()

    def of(self, op: Op) -> Cost:
        if op not in self._known:
            self._known[op] = _UNFIT if hint_of(op) else self._find(op)
        return self._known[op]

    def of_copies(self, op: Op) -> Cost:
        """Returns the cost of copying the tensors that the op updates, but cannot overwrite."""
        copies = (
            self._of_copy(old)
            for update in (ops_of(op.body) if isinstance(op, flow.DispatchRegion) else [op])
            for old in map(earlier_version, update.results if update.regions else ())
            if old is not None and not self._uses.can_overwrite(old, update)
        )
        return sum(copies, Cost())

    def of_step(self, loop: scf.While) -> Cost:
        """Returns the cost of one step of a loop, with its test."""
        after = loop.after
        cost = self._of_block(loop.before) + self._of_block(after)
        cost += self._of_moves(yielded(after), after.args, loop)
        return Cost(cost.work + 1, cost.code + len(after.args), cost.depth + 1)

    def _find(self, op: Op) -> Cost:
        match op:
            case scf.While():
                step = self.of_step(op)
                return Cost(step.work * (self.trips.most_steps(op) + 1), step.code, step.depth)
            case scf.IndexSwitch():
                olds = [earlier_version(result) for result in op.results]
                arms = [self._of_block(x) + self._of_moves(yielded(x), olds, op) for x in op.blocks]
                whole = sum(arms, Cost(0, len(op.results)))
                return Cost(max(arm.work for arm in arms), whole.code, whole.depth + 1)
            case flow.DispatchRegion() if op.kind is not flow.DispatchKind.ATTENTION:
                return sum(map(self.of, ops_of(op.body)), Cost())
            case linalg.Structured():
                return self._of_nest(op.nest)
            case linalg.Sort() if op.type.is_static:
                length = op.type.static_shape[op.dimension]
                work = math.prod(op.type.static_shape) * length * _SORT_OPS
                is_small = work <= self.limits.scalar_work
                return Cost(work, 4 * _SORT_OPS, op.type.rank + 1) if is_small else _UNFIT
            case SmallMatrices() if op.type.is_static and op.type.static_shape[0] <= _MOST_PROBLEMS:
                first = type_of(op.ins[0]).static_shape
                elements = sum(type_of(value).count or 0 for value in op.ins)
                work = elements * max(first) * _ROUTINE_OPS
                cost = Cost(work, _ROUTINE_CODE, _ROUTINE_DEPTH)
                return cost if work <= self.limits.work else _UNFIT
            case tensor.Empty() if op.type.is_static:
                return Cost()
            case flow.Reshape() | linalg.Fill() if not isinstance(op, flow.Bitcast):
                return Cost()
            case arith.Arithmetic() | arith.Constant() | tensor.Extract():
                return Cost(1, 1) if isinstance(op.result.type, ElementType) else _UNFIT
        return Cost() if op.is_terminator else _UNFIT

    def _of_nest(self, nest: linalg.Nest) -> Cost:
        points, ops = product(nest.sizes).known, ops_per_point(nest)
        if points is None or any(size.known is None for size in nest.sizes):
            return _UNFIT
        if is_unrolled(nest):
            return Cost(points * ops, points * ops)
        most = self.limits.work if _has_contiguous_loop(nest) else self.limits.scalar_work
        if points * ops > most or (nest.factors() and points > self.limits.products):
            return _UNFIT
        # A vectorised loop is written twice, for whole vectors and for the tail.
        return Cost(points * ops, 2 * ops, len(nest.parallel_loops + nest.ordered_loops))

    def _of_block(self, block: Block) -> Cost:
        total = Cost()
        for op in ops_of(block):
            if not (total := total + self.of(op) + self.of_copies(op)).fits:
                return _UNFIT
        return total

    def _of_moves(self, values: Iterable[Value], olds: Iterable[Value | None], op: Op) -> Cost:
        """Returns the cost of copying each yielded value that is not an update of the old one."""
        copied = (
            value
            for value, old in zip(values, olds, strict=True)
            if old is None or viewed(first_version(value, op)) is not viewed(old)
        )
        return sum(map(self._of_copy, copied), Cost())

    def _of_copy(self, value: Value) -> Cost:
        count = type_of(value).count if isinstance(value.type, TensorType) else 1
        return _UNFIT if count is None or count > self.limits.work else Cost(count, 2, 1)


def _has_contiguous_loop(nest: linalg.Nest) -> bool:
    """Returns whether a loop may run in vectors that each access takes from one row, or splats."""
    accesses = [non_unit_indices(x) for x in reads_in(*nest.roots)]
    accesses.append([i for i in nest.index if i.known is None])
    across_rows = loops_in(*(i for index in accesses for i in index[:-1]))
    loops = loops_in(*nest.parallel_loops) - across_rows
    if nest.initial and combiners(nest.values):
        long = (n for n, size in enumerate(nest.sizes) if estimate(size) >= _SHORTEST_SUMMED_ROW)
        loops |= set(long) - across_rows
    return bool(loops)
