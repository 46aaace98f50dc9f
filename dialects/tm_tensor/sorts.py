"""This module defines the ops of `tm_tensor` that sort."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from refc.dialects.core.constraints import equal_shape, joined_shape, rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Property
from refc.dialects.core.types import BOOL, ElementType, element_of
from refc.dialects.linalg.evaluation import run_sort
from refc.dialects.linalg.nest import comparator_arguments
from refc.dialects.scalar.expression import Scalar, select
from refc.dialects.scalar.formulas.floats import is_nan
from refc.dialects.tm_tensor import WithSettings
from refc.dialects.upstream.tensor.bodies import STATIC, Scope, check_body
from refc.elements import Array


def _comparable(x: Scalar, y: Scalar) -> list[Scalar]:
    """Replaces each NaN by 1 and a number by 0, if either of the two is a NaN."""
    if not x.type.is_float:
        return [x, y]
    return [select(is_nan(x) | is_nan(y), is_nan(z).to(z.type), z) for z in (x, y)]


class _Ordering(WithSettings):
    settings = ("dimension",)
    dimension = Property(INT)

    def check(self) -> None:
        super().check()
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

        A NaN is greater than any number, as in PyTorch.
        """
        left, right = pairs[: len(self.body.args) : 2], pairs[1 : len(self.body.args) : 2]

        def holds(first: Sequence[Scalar], second: Sequence[Scalar]) -> Scalar:
            return self.apply_body(scope, *chain(*map(_comparable, first, second)))

        return holds(left, right) & ~holds(right, left)

    def sorted(self, env: Interpreter, arrays: Sequence[Array]) -> list[Array]:
        types, precedes = list(map(element_of, self.outs)), partial(self.precedes, Scope.of(env))
        return run_sort(env, arrays, types, self.dimension, precedes)


class Sort(_Ordering):
    """Sorts its outs together. The body takes two elements of each."""

    name = "tm_tensor.sort"

    def check(self) -> None:
        super().check()
        self.require(not self.ins, "it has only outs")
        self.check_comparator(map(element_of, self.outs))

    def evaluate(self, env: Interpreter) -> Any:
        env.require_equal(self, *(x.shape for x in env.all(self.outs)))
        return self.sorted(env, env.all(self.outs))


class TopK(_Ordering):
    """Gives the best values among the outs and the ins, and their indices."""

    name = "tm_tensor.topk"

    def check(self) -> None:
        super().check()
        ins, outs = list(map(element_of, self.ins)), list(map(element_of, self.outs))
        fits = len(outs) == 2 and outs[1].is_integer and ins in (outs[:1], outs)
        self.require(fits, "it takes values and perhaps their indices, and gives both")
        self.check_comparator([self.element_type])
        joined_shape(self, self.operands, self.dimension)

    def evaluate(self, env: Interpreter) -> Any:
        axis, ins, outs = self.dimension, env.all(self.ins), env.all(self.outs)
        for side in (ins, outs):
            env.require_equal(self, *(x.shape for x in side))
        if len(ins) == 1:
            ins.append(np.indices(ins[0].shape)[axis].astype(outs[1].dtype))
        joined = [np.concatenate(pair, axis) for pair in zip(outs, ins, strict=True)]
        return [x.take(np.arange(outs[0].shape[axis]), axis) for x in self.sorted(env, joined)]
