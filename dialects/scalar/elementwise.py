"""This module defines the base class of the elementwise ops of every dialect."""

from typing import Any

import numpy as np

from refc.dialects.core.constraints import rank_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import Scalar, captured
from refc.elements import Array


class ElementwiseOp(Op):
    """Computes each element of its result from the operands' elements at the same index.

    A subclass gives only `formula`, over the scalar primitives. `evaluate` runs that with each
    primitive's NumPy meaning, and one lowering puts it in a loop.
    """

    def formula(self, *xs: Scalar) -> Scalar:
        raise NotImplementedError

    def on_arrays(self, *arrays: Array) -> Any:
        """Applies the op to an array for each operand, with NumPy's broadcasting."""
        leaves = list(map(captured, self.operands))
        [result] = evaluate([self.formula(*leaves)], dict(zip(leaves, arrays, strict=True)))
        return np.broadcast_to(result, np.broadcast_shapes(*map(np.shape, arrays)))

    def evaluate(self, env: Interpreter) -> Any:
        env.require_equal(self, *(env[x].shape for x in self.operands if rank_of(x)))
        return self.on_arrays(*env.all(self.operands))
