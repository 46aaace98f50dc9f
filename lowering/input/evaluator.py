"""The interpreter as the compiler uses it: on a budget, and never for an effect."""

import math
from collections.abc import Iterable

import numpy as np

from refc.dialects import stablehlo
from refc.dialects.core.allowance import BYTES_PER_STEP, paid_by
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import TensorType
from refc.dialects.iree import util
from refc.dialects.iree.globals import Load, Store
from refc.dialects.stablehlo.contraction import Contracting
from refc.dialects.stablehlo.movement import Iota
from refc.dialects.upstream import tensor

_PRODUCTS_PER_BYTE = 8
_BARRIERS = (
    *(util.UnfoldableConstant, util.DynamicConstant),
    *(util.OptimizationBarrier, stablehlo.OptimizationBarrier),
)
_ORDERED = (Load, Store, stablehlo.While, stablehlo.Branching)


class OverBudget(Exception):
    pass


class Evaluator(Interpreter):
    """An op costs the bytes that it gives, the splats that it reads, and the work inside it."""

    def __init__(self, budget: int) -> None:
        super().__init__()
        self._budget = budget

    def step(self, op: Op) -> None:
        known = sum(map(bytes_of, op.results))
        is_free = isinstance(op, Load | Store | tensor.Empty) or _is_constant(op)
        if not is_free:
            work = self._splats(op) + self._products(op) // _PRODUCTS_PER_BYTE
            self._spend(max(known + work, BYTES_PER_STEP))
        with np.errstate(all="ignore"), paid_by(self._spend):
            super().step(op)
        if not is_free:  # dynamic sizes show only now
            self._spend(max(0, sum(np.asarray(x).nbytes for x in self.all(op.results)) - known))

    def _splats(self, op: Op) -> int:
        """They were free to make, but an op that reads one may spell it out."""
        arrays = (x for x in self.all(op.operands) if isinstance(x, np.ndarray))
        return sum(x.nbytes for x in arrays if not any(x.strides))

    def _products(self, op: Op) -> int:
        if not isinstance(op, Contracting):
            return 0
        counts = [x.size for x in self.all(op.operands[:2])]
        return math.isqrt(math.prod(counts) * (op.type.count or 1))

    def _spend(self, cost: int) -> None:
        if cost > self._budget:
            raise OverBudget
        self._budget -= cost


def bytes_of(value: Value) -> int:
    """0 unless it is a static tensor."""
    type = value.type
    return (type.count or 0) * type.element.bytes if isinstance(type, TensorType) else 0


def _is_constant(op: Op) -> bool:
    return not op.operands and "value" in op.properties


def _depends_only_on_operands(op: Op) -> bool:
    if op.is_terminator:
        return True
    is_source = not op.operands and not (_is_constant(op) or isinstance(op, Iota | tensor.Empty))
    return op.is_pure and not (is_source or isinstance(op, _BARRIERS) or ".rng" in op.name)


def can_move(op: Op) -> bool:
    return not op.is_terminator and all(map(_depends_only_on_operands, walk(op)))


def can_run_early(ops: Iterable[Op]) -> bool:
    """Whether their only effects are on globals."""
    return all(isinstance(op, _ORDERED) or _depends_only_on_operands(op) for op in ops)
