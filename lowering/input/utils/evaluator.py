"""The interpreter as `evaluate-constants` uses it: on a budget, so that compiling stays quick."""

import math

import numpy as np

from refc.dialects.core.allowance import BYTES_PER_STEP, paid_by
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op
from refc.dialects.iree.globals import Load, Store
from refc.dialects.stablehlo.contraction import Contracting
from refc.dialects.upstream import tensor
from refc.lowering.analysis.constants import bytes_of, is_constant

_PRODUCTS_PER_BYTE = 8  # So many multiply-adds of a contraction are charged as one byte.


class OverBudget(Exception):
    pass


class Evaluator(Interpreter):
    """Charges each op for its results, the splats that it reads, and the work inside it."""

    def __init__(self, budget: int) -> None:
        super().__init__()
        self._budget = budget

    def step(self, op: Op) -> None:
        known = sum(map(bytes_of, op.results))
        is_free = isinstance(op, Load | Store | tensor.Empty) or is_constant(op)
        if not is_free:
            work = self._splat_bytes(op) + self._products(op) // _PRODUCTS_PER_BYTE
            self._spend(max(known + work, BYTES_PER_STEP))
        with np.errstate(all="ignore"), paid_by(self._spend):
            super().step(op)
        if not is_free:  # Dynamic sizes show only now.
            self._spend(max(0, sum(np.asarray(x).nbytes for x in self.all(op.results)) - known))

    def _splat_bytes(self, op: Op) -> int:
        """Counts the bytes of splat operands, which were free to make but may be expanded."""
        arrays = (x for x in self.all(op.operands) if isinstance(x, np.ndarray))
        return sum(x.nbytes for x in arrays if not any(x.strides))

    def _products(self, op: Op) -> int:
        """Estimates the multiply-adds of a contraction. It is exact for a plain matmul."""
        if not isinstance(op, Contracting):
            return 0
        counts = [x.size for x in self.all(op.operands[:2])]
        return math.isqrt(math.prod(counts) * (op.type.count or 1))

    def _spend(self, cost: int) -> None:
        if cost > self._budget:
            raise OverBudget
        self._budget -= cost
