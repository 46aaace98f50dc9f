"""This module defines the ops of `iree_linalg_ext` that select by sorting."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from refc.dialects.core.constraints import equal_shape, joined_shape, rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import Property
from refc.dialects.core.types import BOOL, ElementType, TensorType, element_of
from refc.dialects.linalg.evaluation import run_sort
from refc.dialects.linalg.nest import comparator_arguments
from refc.dialects.linalg_ext import WithBody
from refc.dialects.scalar.expression import Scalar, select
from refc.dialects.scalar.formulas.floats import is_nan
from refc.dialects.upstream.tensor.bodies import STATIC, Scope, check_body
from refc.elements import Array


class Ordering(WithBody):
    settings: ClassVar[Sequence[str]] = ("dimension",)
    dimension = Property(INT)

    def check(self) -> None:
        super().check()
        self.require(all(isinstance(t, TensorType) for t in self.operand_types), "it takes tensors")
        self.require({*map(rank_of, self.operands)} == {self.type.rank}, "all have one rank")
        self.require(0 <= self.dimension < self.type.rank, "the dimension is in range")
        equal_shape(self, *map(shape_of, self.ins))
        equal_shape(self, *map(shape_of, self.outs))

    def check_comparator(self, types: Iterable[ElementType]) -> None:
        pairs = comparator_arguments(types)
        check_body(self, self.body, [x.type for x in pairs], [BOOL])
        self.precedes(STATIC, pairs)

    def precedes(self, scope: Scope, pairs: list[Scalar]) -> Scalar:
        """Returns whether the body holds one way round only, so that equal elements stay in order.

        A NaN comes last, since no comparison prefers it.
        """
        x, y = pairs[:2]
        is_first = self.apply_body(scope, x, y) & ~self.apply_body(scope, y, x)
        return select(is_nan(x) | is_nan(y), ~is_nan(x), is_first) if x.type.is_float else is_first

    def sorted(self, env: Interpreter, arrays: Sequence[Array]) -> list[Array]:
        types, precedes = list(map(element_of, self.outs)), partial(self.precedes, Scope.of(env))
        return run_sort(env, arrays, types, self.dimension, precedes)


class TopK(Ordering):
    """Gives the best values among the outs and the ins, and perhaps their indices."""

    name = "iree_linalg_ext.topk"

    def check(self) -> None:
        super().check()
        ins, outs = list(map(element_of, self.ins)), list(map(element_of, self.outs))
        fits = len(outs) == 2 and outs[1].is_integer and ins in (outs[:1], outs)
        fits |= len(outs) == 1 and ins == outs
        self.require(fits, "it takes values and perhaps their indices, and gives them")
        self.check_comparator([self.element_type])
        joined_shape(self, self.operands, self.dimension)

    def precedes(self, scope: Scope, pairs: list[Scalar]) -> Scalar:
        """Of equal values, the one with the lesser index comes first."""
        x, y, *indices = pairs
        is_first, is_second = (Ordering.precedes(self, scope, z) for z in ([x, y], [y, x]))
        if not indices:
            return is_first
        return is_first | (~is_second & (indices[0] < indices[1]))

    def evaluate(self, env: Interpreter) -> Any:
        axis, ins, outs = self.dimension, env.all(self.ins), env.all(self.outs)
        for side in (ins, outs):
            env.require_equal(self, *(x.shape for x in side))
        if len(ins) < len(outs):
            ins.append(np.indices(ins[0].shape)[axis].astype(outs[1].dtype))
        ins = [np.concatenate(pair, axis) for pair in zip(outs, ins, strict=True)]
        return [x.take(np.arange(outs[0].shape[axis]), axis) for x in self.sorted(env, ins)]


class TopKV2(TopK):
    """Works as the older op, and so is sorted even where it need not be."""

    name = "iree_linalg_ext.topk_v2"
    settings = ("dimension", "is_sorted")
    is_sorted = Property(FLAG, default=False)
