"""This module defines `iree_linalg_ext.scan`."""

from typing import Any

import numpy as np

from refc.dialects.core.allowance import BYTES_PER_STEP, spend
from refc.dialects.core.constraints import equal_shape, rank_of, shape_of, without
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import Property
from refc.dialects.core.types import element_of
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.linalg.sums import widened_steps
from refc.dialects.linalg_ext import WithBody
from refc.dialects.scalar.expression import Scalar, read, substitute
from refc.dialects.scalar.primitives import converted
from refc.dialects.upstream.tensor.bodies import STATIC, Scope, check_body, evaluate_in
from refc.elements import Array

_MOST_IN_SEQUENCE = 32  # Past this length, a Python step for each element is too slow.


class Scan(WithBody):
    """Gives the running totals along a dimension, and the last of them.

    An inclusive scan starts from the first element, and an exclusive one from its second out.
    """

    name = "iree_linalg_ext.scan"
    settings = ("dimension", "inclusive")
    dimension = Property(INT)
    inclusive = Property(FLAG)

    def check(self) -> None:
        super().check()
        check_body(self, self.body, [self.element_type] * 2, [self.element_type])
        rank, element = self.type.rank, self.element_type
        kinds = [(rank_of(x), element_of(x)) for x in self.operands]
        fits = len(self.ins) == 1 and kinds == [(rank, element)] * 2 + [(rank - 1, element)]
        self.require(fits, "it takes an input, an output like it, and totals of one rank less")
        self.require(0 <= self.dimension < rank, "the dimension is in range")
        source, output, totals = map(shape_of, self.operands)
        equal_shape(self, without(equal_shape(self, source, output), self.dimension), totals)
        self.step(STATIC)

    def step(self, scope: Scope) -> Scalar:
        """Returns the body on two accumulators, since both sides may be running totals."""
        narrow = accumulators([self.element_type] * 2)
        body = self.apply_body(scope, *narrow)
        return (widened_steps([body, narrow[1]]) or [body])[0]

    def reorderable_primitive(self, step: Scalar) -> str | None:
        """Returns the primitive that the step applies to its two sides, if any order will do."""
        other, probe = accumulators([step.type] * 2)[1], read(self.ins[0], ()).to(step.type)
        found = combiners(substitute([step], {other: probe}))
        return found[0][0] if found and found[0][1] is probe else None

    def evaluate(self, env: Interpreter) -> Any:
        (x, output, totals), step = env.all(self.operands), self.step(Scope.of(env))
        env.require_equal(self, x.shape, output.shape)
        env.require_equal(self, without(x.shape, self.dimension), totals.shape)
        x = np.moveaxis(x, self.dimension, 0)
        x = x if self.inclusive else np.concatenate([totals[None], x])[:-1]
        x = converted(x, step.type).copy()

        def merged(*sides: Array) -> Array:
            spend(BYTES_PER_STEP + sides[0].nbytes)
            known = dict(zip(accumulators([step.type] * 2), sides, strict=True))
            return evaluate_in(env, [step], known)[0]

        if len(x) > _MOST_IN_SEQUENCE and self.reorderable_primitive(step):
            for spacing in (2**p for p in range((len(x) - 1).bit_length())):
                x[spacing:] = merged(x[:-spacing], x[spacing:])
        else:
            for i in range(1, len(x)):
                x[i] = merged(x[i - 1, ...], x[i, ...])
        x = converted(x, self.element_type)
        return [np.moveaxis(x, 0, self.dimension), x[-1] if len(x) else totals]
