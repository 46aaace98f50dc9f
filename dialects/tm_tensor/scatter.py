"""This module defines `tm_tensor.scatter`."""

from collections.abc import Sequence
from typing import Any

from refc.dialects.core.constraints import equal_size, rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INTS
from refc.dialects.core.op import Option, Property
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.linalg.evaluation import run_nest
from refc.dialects.linalg.nest import Nest, accumulators
from refc.dialects.linalg.sums import with_wide_totals
from refc.dialects.scalar.expression import ONE, ZERO, read
from refc.dialects.scalar.primitives import converted
from refc.dialects.tm_tensor import WithSettings
from refc.dialects.upstream.tensor.bodies import STATIC, Iteration, Scope, check_body


class Scatter(WithSettings):
    """Each row of the indices says where a slice of the updates starts. Rows apply in order."""

    name = "tm_tensor.scatter"
    settings = ("unique_indices",)
    dimension_map = Option(INTS)
    unique_indices = Property(FLAG, default=False)

    def check(self) -> None:
        super().check()
        check_body(self, self.body, [self.element_type] * 2, [self.element_type])
        self.require((len(self.ins), len(self.outs)) == (2, 1), "it has 2 ins and an out")
        updates, indices = self.ins
        fits = 0 < rank_of(updates) <= self.type.rank + 1
        self.require(fits and element_of(updates) is self.element_type, "it takes rows of slices")
        fits = rank_of(indices) == 2 and element_of(indices).is_integer
        self.require(fits, "its indices are a matrix of integers")
        (rows, depth), dims = shape_of(indices), self.indexed_dims
        self.require(depth is not None and depth <= self.type.rank, "an index has a static length")
        fits = len(set(dims) & set(range(self.type.rank))) == len(dims) == depth
        self.require(fits, "each part of an index has its own dimension")
        equal_size(self, shape_of(updates)[0], rows)
        self.nest(STATIC)[0].open_checks()

    @property
    def indexed_dims(self) -> Sequence[int]:
        return self.dimension_map or range(min(shape_of(self.ins[1])[1] or 0, self.type.rank))

    def nest(self, scope: Scope) -> tuple[Iteration, Nest]:
        """Returns the checks of the indices, and the loops that apply the body to each update."""
        updates, indices, original = self.operands
        (rows, *window), rank = scope.shape(updates), self.type.rank
        # Slices that start apart along one of their own dimensions may overlap.
        spanned = [d for d in self.indexed_dims if d >= rank - len(window)]
        overlaps = any(window[d - rank] is not ONE for d in spanned)
        iteration = Iteration(self, scope, [rows, *window] if overlaps else [*window, rows])
        inside = list(iteration.loops)
        row = inside.pop(0 if overlaps else -1)
        target = [ZERO] * (rank - len(window)) + inside
        for part, d in enumerate(self.indexed_dims):
            target[d] += read(indices, [row, part]).to(INDEX)
        for i, size in zip(target, scope.shape(original), strict=True):
            iteration.keep_within(i, size)
        elements = [read(updates, [row, *inside]), *accumulators([self.element_type])]
        values, parallel = tuple(iteration.run(self.body, elements)), 0 if overlaps else len(window)
        nest = Nest(tuple(iteration.sizes), parallel, values, (), tuple(target), (original,))
        return iteration, nest if self.unique_indices else with_wide_totals(nest)

    def evaluate(self, env: Interpreter) -> Any:
        env.require_equal(self, *map(len, env.all(self.ins)))
        iteration, nest = self.nest(Scope.of(env))
        iteration.evaluate(env)
        return [converted(run_nest(nest, env)[0], self.element_type)]
