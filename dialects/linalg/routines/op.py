"""This module defines the op that runs a routine on a batch of small matrices."""

from typing import Any

import numpy as np

from refc.abi.signatures import TensorSpec
from refc.dialects.core.config import CONFIG
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING
from refc.dialects.core.op import Operands, Property, Value
from refc.dialects.core.types import TensorType, tensor_type, type_of
from refc.dialects.linalg.routines import TARGETS, Part, Problem
from refc.dialects.upstream.tensor import Sized, dynamic_sizes
from refc.host import calls


def stored_shape(part: Part) -> tuple[int, ...]:
    """Returns the shape of a part in real numbers, where a complex element is a pair."""
    return (*part.shape, 2) if part.type.is_complex else part.shape


def batch_type(count: int | None, part: Part) -> TensorType:
    return tensor_type((count, *stored_shape(part)), part.type.part)


class SmallMatrices(Sized):
    """Computes what the LAPACK call `target` does, in a kernel.

    Each tensor has one batch dimension, and only that may be dynamic. A complex tensor comes as
    pairs of real numbers. The op leaves out the results that mean nothing under its `config`.
    """

    name = "linalg_ext.small_matrices"
    result_count = None
    ins = Operands()
    target = Property(STRING, "target")
    config = Property(CONFIG, default={})

    def dynamic_sizes(self, position: int) -> list[Value]:
        return list(dynamic_sizes(self.ins[0]))

    def _problem(self) -> Problem | None:
        is_paired = self.target in TARGETS and TARGETS[self.target][1].is_complex
        shapes = [type_of(x).shape[: -1 if is_paired else None] for x in self.ins]
        return Problem.of(self.target, self.config, shapes)

    @property
    def problem(self) -> Problem:
        problem = self._problem()
        assert problem is not None
        return problem

    def check(self) -> None:
        self.require(self._problem(), "a routine takes its target, its config and its shapes")
        problem, count = self.problem, type_of(self.ins[0]).shape[0]
        parts = [*problem.operands, *(x for x in problem.results if x.is_computed)]
        types = [batch_type(count, part) for part in parts]
        self.require(
            [*self.operand_types, *self.result_types] == types, "it has the routine's types"
        )

    def evaluate(self, env: Interpreter) -> Any:
        problem, arrays = self.problem, env.all(self.ins)
        env.require_equal(self, *map(len, arrays))
        count = len(arrays[0])
        operands = [
            np.ascontiguousarray(x).view(part.type.dtype).reshape(count, *part.shape)
            for x, part in zip(arrays, problem.operands, strict=True)
        ]
        if meaning := problem.routine.meaning:
            results = meaning(*operands, **problem.options)
        else:
            wanted = [TensorSpec((count, *x.shape), x.type.dtype) for x in problem.results]
            results = calls.call(self.target, operands, self.config, wanted, self.where)
        return [
            np.ascontiguousarray(x).view(part.type.part.dtype).reshape(count, *stored_shape(part))
            for x, part in zip(results, problem.results, strict=True)
            if part.is_computed
        ]
