"""This module defines the scatter and the gather of `iree_linalg_ext`, which move whole slices."""

from collections.abc import Sequence

from refc.dialects.core.constraints import rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INTS
from refc.dialects.core.op import Option, Property, Value
from refc.dialects.core.types import INDEX, TensorType, element_of
from refc.dialects.linalg.nest import Nest, accumulators
from refc.dialects.linalg.sums import with_wide_totals
from refc.dialects.linalg_ext import OneNest, WithBody, WithSettings, paired_sizes
from refc.dialects.scalar.expression import ONE, TRUE, ZERO, Index, Scalar, constant, read, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.upstream.tensor.bodies import Iteration, Scope, check_body


class _Indexed(WithSettings, OneNest):
    """Each index of a batch says where a slice of `slices` lies in `whole`. A mask may follow."""

    dimension_map = Option(INTS, "dimension_map")

    @property
    def slices(self) -> Value:
        raise NotImplementedError

    @property
    def whole(self) -> Value:
        raise NotImplementedError

    @property
    def indexed_dims(self) -> Sequence[int]:
        return self.dimension_map or ()

    @property
    def batch_rank(self) -> int:
        return rank_of(self.slices) - rank_of(self.whole) + len(self.indexed_dims)

    def check_operands(self) -> None:
        are_tensors = all(isinstance(type, TensorType) for type in self.operand_types)
        fits = are_tensors and len(self.ins) in (2, 3) and len(self.outs) == 1
        self.require(fits, "it has an out, and takes a tensor, indices and perhaps a mask")
        indices, *masks = self.ins[1:]
        self.require(element_of(self.ins[0]) is self.element_type, "the element type is kept")
        self.require(element_of(indices).is_integer, "its indices are integers")
        dims, batch, rank = self.indexed_dims, self.batch_rank, rank_of(self.whole)
        fits = len(set(dims) & set(range(rank))) == len(dims)
        self.require(fits, "each part of an index has its own dimension")
        self.require(0 <= batch <= rank_of(self.slices) <= batch + rank, "it has a batch of slices")
        depths = [(len(dims),), ()] if len(dims) == 1 else [(len(dims),)]
        fits = rank_of(indices) >= batch and shape_of(indices)[batch:] in depths
        self.require(fits, "an index has a static length, with a part for each indexed dimension")
        fits = all(rank_of(mask) == batch and element_of(mask).kind in "bi" for mask in masks)
        self.require(fits, "its mask has a boolean for each index")

    def equal_sizes(self, scope: Scope) -> Sequence[Sequence[Scalar]]:
        return paired_sizes(scope, self.slices, *self.ins[1:])[: self.batch_rank]

    def place(self, iteration: Iteration, row: Indices, at: Indices) -> tuple[list[Index], Scalar]:
        """Returns where an element of a slice lies in the whole, and whether the mask keeps it."""
        indices, *masks = self.ins[1:]
        is_kept = (read(masks[0], row).to(INDEX) & 1).eq(1) if masks else TRUE
        place = [ZERO] * (rank_of(self.whole) - len(at)) + list(at)
        for part, d in enumerate(self.indexed_dims):
            place[d] += read(indices, [*row, constant(part)][: rank_of(indices)]).to(INDEX)
        for i, size in zip(place, iteration.scope.shape(self.whole), strict=True):
            iteration.keep_within(i, size, is_kept)
        return place, is_kept


class Scatter(_Indexed, WithBody):
    """Combines each slice of the updates with the one that its index names, in order."""

    name = "iree_linalg_ext.scatter"
    settings = ("unique_indices",)
    unique_indices = Property(FLAG, default=True)

    @property
    def slices(self) -> Value:
        return self.ins[0]

    @property
    def whole(self) -> Value:
        return self.outs[0]

    def check(self) -> None:
        super().check()
        self.check_operands()
        check_body(self, self.body, [self.element_type] * 2, [self.element_type])
        self.check_nest()

    @property
    def has_disjoint_slices(self) -> bool:
        return self.unique_indices

    def skips_checks(self, env: Interpreter | None) -> bool:
        """IREE leaves a stray update undefined, but makes one of each that StableHLO would drop."""
        return env is None or not env.refuses_undefined

    def nest(self, scope: Scope) -> tuple[Iteration, Nest]:
        sizes, count, rank = scope.shape(self.slices), self.batch_rank, self.type.rank
        batch, window = sizes[:count], sizes[count:]
        # Slices that start apart along one of their own dimensions may overlap.
        spanned = [d for d in self.indexed_dims if d >= rank - len(window)]
        parallel = 0 if any(window[d - rank] is not ONE for d in spanned) else len(window)
        iteration = Iteration(self, scope, [*window[:parallel], *batch, *window[parallel:]])
        loops = iteration.loops
        row, at = loops[parallel:][:count], (*loops[:parallel], *loops[parallel + count :])
        target, is_kept = self.place(iteration, row, at)
        if self.has_disjoint_slices:
            parallel = len(loops)
        [held] = accumulators([self.element_type])
        [value] = iteration.run(self.body, [read(self.slices, [*row, *at]), held], is_kept)
        nest = masked_scatter(iteration, parallel, value, target, is_kept, self.whole)
        return iteration, nest if self.unique_indices else with_wide_totals(nest)


def masked_scatter(
    iteration: Iteration, parallel: int, value: Scalar, target: Indices, mask: Scalar, out: Value
) -> Nest:
    """Returns the nest that writes `value` where `mask` holds. A nest skips an index of -1."""
    if target:
        target = [select(mask, target[0], -1), *target[1:]]
    else:
        value, parallel = select(mask, value, accumulators([value.type])[0]), 0
    return Nest(tuple(iteration.sizes), parallel, (value,), (), tuple(target), (out,))


class Gather(_Indexed):
    """Gives the slice that each index names, or keeps that of its out where the mask is false."""

    name = "iree_linalg_ext.gather"

    @property
    def slices(self) -> Value:
        return self.outs[0]

    @property
    def whole(self) -> Value:
        return self.ins[0]

    def check(self) -> None:
        super().check()
        self.check_operands()
        self.check_nest()

    def nest(self, scope: Scope) -> tuple[Iteration, Nest]:
        iteration = Iteration(self, scope, scope.shape(self.slices))
        loops, count = iteration.loops, self.batch_rank
        place, is_kept = self.place(iteration, loops[:count], loops[count:])
        value = select(is_kept, read(self.whole, place), read(self.slices, loops))
        return iteration, Nest(tuple(iteration.sizes), len(loops), (value,))
