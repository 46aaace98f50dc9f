"""`disambiguate-ops` renames an input's `tensor.extract` and `linalg.fill` to these ops."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir.affine import AffineMap

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.linalg.bodies import Point
from refc.dialects.linalg.loops import projection
from refc.dialects.linalg.named import Named
from refc.dialects.scalar.expression import Scalar
from refc.dialects.upstream import tensor


class CheckedExtract(tensor.Extract):
    """An input's `tensor.extract`, for which an index out of range is an error."""

    name = "linalg_ext.extract"

    def evaluate(self, env: Interpreter) -> Any:
        for i, size in zip(env.ints(self.indices), env[self.tensor].shape, strict=True):
            if not 0 <= i < size:
                raise ValueError(f"the index {i} is out of range in a size of {size}")
        return super().evaluate(env)


class CastingFill(Named):
    """A `linalg.fill` whose value is not of the elements' type."""

    name = "linalg_ext.fill"
    arity = 1

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [projection(self.type.rank, []), AffineMap.identity(self.type.rank)]

    def step(self, point: Point, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        return [self.converted(xs[0])]
