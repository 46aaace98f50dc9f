"""`disambiguate-ops` renames an input's `tensor.extract` and `linalg.fill` to these ops."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir.affine import AffineMap

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.linalg.loops import projection
from refc.dialects.linalg.named import Named
from refc.dialects.scalar.expression import Scalar
from refc.dialects.upstream import tensor
from refc.dialects.upstream.tensor import gather
from refc.dialects.upstream.tensor.bodies import Iteration
from refc.dialects.upstream.tensor.slices import checked_index


class CheckedExtract(tensor.Extract):
    """Reads an element for an input's `tensor.extract`. An index out of range is an error."""

    name = "linalg_ext.extract"

    def evaluate(self, env: Interpreter) -> Any:
        return gather(env[self.tensor], checked_index(self, env, self.indices, env[self.tensor]))


class CastingFill(Named):
    """Fills a tensor for a `linalg.fill` whose value must first be converted."""

    name = "linalg_ext.fill"
    arity = 1

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [projection(self.type.rank, []), AffineMap.identity(self.type.rank)]

    def step(self, point: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        return [self.converted(xs[0])]
