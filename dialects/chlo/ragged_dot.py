"""This module defines `chlo.ragged_dot`, a `dot_general` with one dimension cut into groups.

    that dimension is   lhs        rhs           result        a group
    free (m)            [b, m, k]  [g, b, k, n]  [b, m, n]     has a matrix of its own
    contracting (k)     [b, m, k]  [b, k, n]     [g, b, m, n]  has a sum of its own
    batching (b)        [b, m, k]  [b, k, n]     [b, m, n]     makes no difference

What lies past the last group contributes 0.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation

from refc.dialects.core.algorithms import contract
from refc.dialects.core.constraints import rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import list_kind
from refc.dialects.core.op import Op, Operand, Property
from refc.dialects.core.types import element_of
from refc.dialects.scalar.primitives import converted
from refc.dialects.stablehlo.attributes import Dims, enumeration, record
from refc.dialects.stablehlo.common import in_range, is_unique, others, pick

__all__ = ["RaggedDot"]


@dataclass(frozen=True)
class RaggedDimensions:
    lhs_batching_dimensions: Dims = ()
    rhs_batching_dimensions: Dims = ()
    lhs_contracting_dimensions: Dims = ()
    rhs_contracting_dimensions: Dims = ()
    lhs_ragged_dimensions: Dims = ()
    rhs_group_dimensions: Dims = ()


class Loops(NamedTuple):
    """Gives each dimension its loop.

    Batches, free dimensions and sums are numbered in that order.
    """

    lhs: Dims
    rhs: Dims
    group_sizes: Dims
    result: Dims
    ragged: int


GROUP = -1  # This stands for the loop over groups.
RAGGED = record("ragged_dot", RaggedDimensions, dialect="chlo")
PRECISION = enumeration("precision", "DEFAULT", "HIGH", "HIGHEST", dialect="chlo")


class RaggedDot(Op):
    name = "chlo.ragged_dot"
    print = Operation.print
    lhs = Operand()
    rhs = Operand()
    sizes = Operand()  # These are the sizes of the groups.
    ragged_dot_dimension_numbers = Property(RAGGED)
    precision_config = Property(list_kind(PRECISION), default=())

    @property
    def loops(self) -> Loops:
        numbers = vars(self.ragged_dot_dimension_numbers).values()
        lhs_batch, rhs_batch, lhs_sum, rhs_sum, (ragged,), group = numbers
        lhs_free = others(rank_of(self.lhs), lhs_batch, lhs_sum)
        rhs_free = others(rank_of(self.rhs), rhs_batch, rhs_sum, group)
        lhs = {d: n for n, d in enumerate(lhs_batch + lhs_free)}
        rhs = {d: n for n, d in enumerate(rhs_batch)} | dict.fromkeys(group, GROUP)
        rhs |= {d: n for n, d in enumerate(rhs_free, len(lhs))}
        kept = len(lhs) + len(rhs_free)
        lhs |= {d: n for n, d in enumerate(lhs_sum, kept)}
        rhs |= {d: n for n, d in enumerate(rhs_sum, kept)}
        # Each index of the dimensions that come before the ragged one may have its own sizes.
        line = lhs_batch + (lhs_sum if ragged in lhs_sum else lhs_free)
        outer = line[: line.index(ragged)] if rank_of(self.sizes) > 1 else ()
        return Loops(
            pick(lhs, sorted(lhs)),
            pick(rhs, sorted(rhs)),
            (*pick(lhs, outer), GROUP),
            (GROUP,) * (ragged in lhs_sum) + tuple(range(kept)),
            lhs[ragged],
        )

    def check(self) -> None:
        numbers = vars(self.ragged_dot_dimension_numbers).values()
        lhs_batch, rhs_batch, lhs_sum, rhs_sum, ragged, group = numbers
        pair_up = len(lhs_batch) == len(rhs_batch) and len(lhs_sum) == len(rhs_sum)
        self.require(pair_up, "the batching and the contracting dimensions pair up")
        for x, dims in ((self.lhs, lhs_batch + lhs_sum), (self.rhs, rhs_batch + rhs_sum + group)):
            fits = is_unique(dims) and in_range(dims, rank_of(x))
            self.require(fits, "the dimensions of each operand are unique and in range")
        is_one = len(ragged) == 1 and in_range(ragged, rank_of(self.lhs))
        self.require(is_one, "one dimension of lhs is ragged")
        is_free = ragged[0] not in lhs_batch + lhs_sum
        self.require(len(group) == is_free, "rhs has a group dimension if the ragged one is free")
        self.require(len(self.precision_config) in (0, 2), "each operand has a precision")
        self.require(element_of(self.sizes).is_integer, "group_sizes holds integers")
        sizes: dict[int, set[int | None]] = {}
        for value, loops in zip((*self.operands, self.result), self.loops, strict=False):
            assert isinstance(loops, tuple)
            self.require(rank_of(value) == len(loops), f"{value.type} has rank {len(loops)}")
            for loop, size in zip(loops, shape_of(value), strict=True):
                sizes.setdefault(loop, set()).add(size)
        agree = all(len(found - {None}) <= 1 for found in sizes.values())
        self.require(agree, "the dimensions that correspond have equal sizes")

    def evaluate(self, env: Interpreter) -> Any:
        loops, (*factors, sizes) = self.loops, env.all(self.operands)
        lhs, rhs = (converted(x, self.working_type) for x in factors)
        numbers = loops.lhs + loops.rhs + loops.group_sizes
        placed = list(zip(numbers, lhs.shape + rhs.shape + sizes.shape, strict=True))
        lengths = dict(placed)
        for loop in lengths:
            env.require_equal(self, *(size for n, size in placed if n == loop))
        kept = [n for n in loops.result if n != GROUP]
        rhs_loops = [n for n in loops.rhs if n != GROUP]
        if GROUP not in loops.rhs + loops.result:
            total = contract(lhs, loops.lhs, rhs, rhs_loops, kept)
            return converted(total, self.element_type)

        ends = np.cumsum(sizes.astype(np.int64), axis=-1)
        groups = (ends[..., None, :] <= np.arange(lengths[loops.ragged])[:, None]).sum(-1)

        def only(g: int, x: Any, x_loops: Any) -> Any:
            """Returns `x` with 0 outside the group."""
            dims = [x_loops.index(n) for n in (*loops.group_sizes[:-1], loops.ragged)]
            spread = np.expand_dims(groups.transpose(np.argsort(dims)), others(x.ndim, dims))
            return np.where(spread == g, x, np.zeros((), x.dtype))

        total = np.zeros(pick(lengths, loops.result), self.working_type.dtype)
        for g in range(sizes.shape[-1]):
            if GROUP in loops.result:
                left, right = only(g, lhs, loops.lhs), only(g, rhs, rhs_loops)
                total[g] = contract(left, loops.lhs, right, rhs_loops, kept)
            else:
                matrix = np.take(rhs, g, loops.rhs.index(GROUP))
                total += only(g, contract(lhs, loops.lhs, matrix, rhs_loops, kept), kept)
        return converted(total, self.element_type)
