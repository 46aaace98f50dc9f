"""This module defines `tm_tensor`, which torch-mlir forked from IREE's `iree_linalg_ext`.

Each op derives from IREE's, and follows PyTorch where that leaves a result open.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from refc.dialects.core.constraints import rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, FLOAT
from refc.dialects.core.op import Option, Property, Terminator
from refc.dialects.core.types import TensorType, element_of
from refc.dialects.linalg_ext import attention, scan, scatter, top_k
from refc.dialects.scalar.expression import Scalar, apply, select
from refc.dialects.scalar.formulas.floats import is_nan
from refc.dialects.upstream.tensor.bodies import Scope


class Yield(Terminator):
    name = "tm_tensor.yield"


class Scan(scan.Scan):
    name = "tm_tensor.scan"
    terminator = Yield


class Scatter(scatter.Scatter):
    """Has one row of indices for each slice. An index out of range is an error."""

    name = "tm_tensor.scatter"
    terminator = Yield
    unique_indices = Property(FLAG, default=False)

    @property
    def batch_rank(self) -> int:
        return 1

    @property
    def indexed_dims(self) -> Sequence[int]:
        depth = (*shape_of(self.ins[1]), 1, 1)[1] or 0
        return self.dimension_map or range(min(depth, self.type.rank))

    @property
    def has_disjoint_slices(self) -> bool:
        return False  # Rows apply in order whatever the op claims, as those of `index_put` do.

    def skips_checks(self, env: Interpreter | None) -> bool:
        return False


class Attention(attention.AnyAttention):
    """Takes matrices that have the same leading dimensions."""

    name = "tm_tensor.attention"
    zeroes_empty_rows = True
    scale = Option(FLOAT)  # The default is 1 / sqrt(depth).

    def check(self) -> None:
        super().check()
        fits = len(self.ins) in (3, 4) and len(self.outs) == 1
        fits &= all(isinstance(type, TensorType) for type in self.operand_types)
        self.require(fits, "it takes a query, a key, a value and perhaps a mask")
        self.require(self.type.rank >= 2, "it gives matrices")
        self.require({*map(rank_of, self.ins)} == {self.type.rank}, "all have one rank")
        self.check_loops()

    @property
    def loops(self) -> attention.Loops:
        *batch, rows, columns, keys, depth = range(self.type.rank + 2)
        query, key, value = [*batch, rows, depth], [*batch, keys, depth], [*batch, keys, columns]
        masks = [[*batch, rows, keys]] * (len(self.ins) - 3)
        return attention.Loops(query, key, value, masks, [*batch, rows, columns])

    def scaled(self, scope: Scope, product: Scalar, at: attention.Point) -> Scalar:
        depth = scope.shape(self.ins[0])[-1].to(product.type)
        return product * (1 / apply("sqrt", depth) if self.scale is None else self.scale)


def _comparable(x: Scalar, y: Scalar) -> list[Scalar]:
    """Replaces each NaN by 1 and a number by 0, if either of the two is a NaN."""
    if not x.type.is_float:
        return [x, y]
    return [select(is_nan(x) | is_nan(y), is_nan(z).to(z.type), z) for z in (x, y)]


class _Ordering(top_k.Ordering):
    terminator = Yield

    def precedes(self, scope: Scope, pairs: list[Scalar]) -> Scalar:
        """A NaN is greater than any number, and equal elements stay in order."""
        left, right = pairs[: len(self.body.args) : 2], pairs[1 : len(self.body.args) : 2]

        def holds(first: Sequence[Scalar], second: Sequence[Scalar]) -> Scalar:
            return self.apply_body(scope, *chain(*map(_comparable, first, second)))

        return holds(left, right) & ~holds(right, left)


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


class TopK(_Ordering, top_k.TopK):
    name = "tm_tensor.topk"
