"""This module defines ops that read and write at indices computed while the program runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from xdsl.ir import Operation

from refc.dialects.core.algorithms import collision_free_rounds
from refc.dialects.core.constraints import (
    known_integers,
    rank_of,
    require_shape,
    same_element,
    shape_of,
)
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INTS
from refc.dialects.core.op import Body, Op, Operand, Operands, Property, Value
from refc.dialects.core.types import Shape, compatible, element_of
from refc.dialects.stablehlo.attributes import GATHER, SCATTER, Dims
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.common import (
    Return,
    at_most,
    combiner_fault,
    holds_integers,
    in_range,
    is_sorted,
    is_unique,
    others,
    pick,
    same_shape,
    same_type,
)
from refc.elements import Array

__all__ = ["DynamicSlice", "DynamicUpdateSlice", "Gathering", "Scatter", "Slices"]

T = TypeVar("T")
FARTHEST_OFFSET = 2**52  # This is past any tensor, and f64 still holds it exactly.

# The spec numbers these constraints anew for dynamic_gather, and has none for batching there.
_IN_DYNAMIC_GATHER = {f"(C{number})": "" for number in range(10, 18)} | {
    f"(C{old})": f"(C{new})"
    for old, new in zip((7, 8, 9, 18, 19, 20, 21, 22, 23), range(6, 15), strict=True)
}


def _check_starts(op: Op, starts: Sequence[Value], number: str) -> None:
    are_integers = all(rank_of(s) == 0 and element_of(s).is_integer for s in starts)
    op.require(are_integers, "the start indices are integer scalars")
    op.require(same_element(*starts), f"({number}) the start indices have the same type")


def _clamped_window(starts: list[int], sizes: Dims, shape: Dims) -> tuple[slice, ...]:
    if not at_most(sizes, shape):
        raise ValueError(f"a slice of {sizes} does not fit in {shape}")
    firsts = (
        min(max(s, 0), whole - size) for s, size, whole in zip(starts, sizes, shape, strict=True)
    )
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


class DynamicSlice(Op):
    name = "stablehlo.dynamic_slice"
    takes_per_axis = False
    operand = Operand()
    start_indices = Operands()
    slice_sizes = Property(INTS, "sizes")

    def check(self) -> None:
        shape = shape_of(self.operand)
        self.require(same_element(self.operand, self.result), "(C1) the element type is kept")
        each = len(self.start_indices) == len(self.slice_sizes) == len(shape)
        self.require(each, "(C2) there is a start and a size for each dimension")
        _check_starts(self, self.start_indices, "C3")
        self.require(at_most(self.slice_sizes, shape), "(C4) the slice fits")
        self.require(
            compatible(self.slice_sizes, self.type.shape), "(C5) it gives the slice's shape"
        )

    def evaluate(self, env: Interpreter) -> Any:
        x = env[self.operand]
        return x[_clamped_window(env.ints(self.start_indices), self.slice_sizes, x.shape)]


class DynamicUpdateSlice(Op):
    name = "stablehlo.dynamic_update_slice"
    takes_per_axis = False
    operand = Operand()
    update = Operand()
    start_indices = Operands()

    def check(self) -> None:
        shape = shape_of(self.operand)
        self.require(same_type(self.operand, self.result), "(C1) the type is kept")
        self.require(same_element(self.operand, self.update), "(C2) the element types are the same")
        self.require(rank_of(self.update) == len(shape), "(C3) the ranks are the same")
        self.require(len(self.start_indices) == len(shape), "(C4) each dimension has a start")
        _check_starts(self, self.start_indices, "C5")
        self.require(at_most(shape_of(self.update), shape), "(C6) the update fits")

    def evaluate(self, env: Interpreter) -> Any:
        result, update = env[self.operand].copy(), env[self.update]
        result[_clamped_window(env.ints(self.start_indices), update.shape, result.shape)] = update
        return result


class Slices(NamedTuple):
    """Describes how gather's result, or scatter's updates, map on to slices of the operand."""

    window_dims: Dims  # These dimensions of the result or updates move within a slice.
    collapsed_dims: Dims  # A slice has one element along these dimensions of the operand.
    operand_batching_dims: Dims
    indices_batching_dims: Dims
    start_dims: Dims  # Each element of an index vector offsets one of these operand dimensions.
    vector_dim: int  # The index vectors lie along this dimension of the indices.

    def spanned_dims(self, operand_rank: int) -> Dims:
        """Returns the operand's dimensions that the window dimensions move along."""
        return others(operand_rank, self.collapsed_dims, self.operand_batching_dims)

    def shape(self, indices_shape: Sequence[T], window_sizes: Sequence[T]) -> list[T]:
        """Returns the shape of the result or updates."""
        choices = iter(pick(indices_shape, others(len(indices_shape), [self.vector_dim])))
        window = iter(window_sizes)
        rank = len(window_sizes) + len(indices_shape) - (self.vector_dim < len(indices_shape))
        return [next(window if d in self.window_dims else choices) for d in range(rank)]

    def locate(
        self, index: Sequence[Any], operand_rank: int, indices_rank: int
    ) -> tuple[dict[int, Any], dict[int, list[Any]]]:
        """Returns, by operand dimension, the offset and the place of its start in the indices."""
        choice = list(pick(index, others(len(index), self.window_dims)))
        offsets = dict(
            zip(self.spanned_dims(operand_rank), pick(index, self.window_dims), strict=True)
        )
        for d, batch in zip(self.operand_batching_dims, self.indices_batching_dims, strict=True):
            offsets[d] = choice[batch - (batch > self.vector_dim)]
        before, after = choice[: self.vector_dim], choice[self.vector_dim :]
        has_vectors = self.vector_dim < indices_rank
        starts = {
            d: [*before, k, *after] if has_vectors else choice
            for k, d in enumerate(self.start_dims)
        }
        return offsets, starts

    def check(self, op: Op, operand: Shape, indices: Value, rank: int, numbers: str) -> None:
        """Checks the dimension numbers. `numbers` names the constraints below, in their order."""
        shape, vector, batching = shape_of(indices), self.vector_dim, self.operand_batching_dims
        remaining = iter(numbers.split())

        def require(holds: bool, constraint: str) -> None:
            op.require(holds, f"(C{next(remaining)}) {constraint}")

        op.require(element_of(indices).is_integer, "the indices are integers")
        dropped, paired = self.collapsed_dims + batching, self.indices_batching_dims
        require(
            len(operand) == len(self.window_dims + dropped), "each operand dimension has a role"
        )
        require(0 <= vector <= len(shape), "index_vector_dim is in range")
        require(
            is_unique(self.window_dims) and is_sorted(self.window_dims), "window dimensions ascend"
        )
        require(in_range(self.window_dims, rank), "window dimensions are in range")
        require(is_unique(dropped), "collapsed and batching dimensions are unique")
        require(is_sorted(self.collapsed_dims), "collapsed dimensions ascend")
        require(in_range(self.collapsed_dims, len(operand)), "collapsed dimensions are in range")
        require(is_sorted(batching), "the operand's batching dimensions ascend")
        require(in_range(batching, len(operand)), "the operand's batching dimensions are in range")
        require(is_unique(paired), "the indices' batching dimensions are unique")
        require(in_range(paired, len(shape)), "the indices' batching dimensions are in range")
        require(vector not in paired, "index_vector_dim is not a batching dimension")
        require(len(batching) == len(paired), "the batching dimensions pair up")
        require(compatible(pick(operand, batching), pick(shape, paired)), "batch sizes are equal")
        length = shape[vector] if vector < len(shape) else 1
        each = length in (None, len(self.start_dims))
        require(each, "each element of an index maps to a dimension")
        require(is_unique(self.start_dims + batching), "indexed and batching dimensions are unique")
        require(in_range(self.start_dims, len(operand)), "indexed dimensions are in range")
        choices = len(shape) - (vector < len(shape))
        require(rank == choices + len(self.window_dims), "the rank follows from indices and window")

    def require_batches(self, op: Op, env: Interpreter, operand: Array, indices: Array) -> None:
        batches = pick(operand.shape, self.operand_batching_dims)
        env.require_equal(op, batches, pick(indices.shape, self.indices_batching_dims))
        if self.vector_dim < indices.ndim:
            env.require_equal(op, indices.shape[self.vector_dim], len(self.start_dims))


def as_offsets(indices: Array) -> Array:
    """Converts indices to i64, and clamps those that are so large that a sum could wrap."""
    return np.clip(indices.astype(np.float64), -FARTHEST_OFFSET, FARTHEST_OFFSET).astype(np.int64)


class Gathering(Op):
    takes_per_axis = False
    print = Operation.print  # StableHLO has only the generic form.
    operand = Operand()
    start_indices = Operand()
    dimension_numbers = Property(GATHER)
    indices_are_sorted = Property(FLAG, default=False)

    @property
    def slices(self) -> Slices:
        return Slices(*vars(self.dimension_numbers).values())

    @property
    def sizes(self) -> Value | Dims:
        """Returns the slice's size in each dimension of the operand."""
        raise NotImplementedError

    def check(self) -> None:
        slices, operand = self.slices, shape_of(self.operand)
        numbers = "1 2 4 5 6 7 8 10 11 13 14 15 16 17 3 18 19 22"
        slices.check(self, operand, self.start_indices, self.type.rank, numbers)
        if isinstance(self.sizes, tuple):
            sizes: Shape = self.sizes
        else:
            each = holds_integers(self.sizes, len(operand))
            self.require(each, "(C20) each dimension has an integer slice size")
            sizes = known_integers(self.sizes)
        self.require(len(sizes) == len(operand), "(C20) each dimension has a slice size")
        for number, dims in (("C9", slices.collapsed_dims), ("C12", slices.operand_batching_dims)):
            are_single = all((size or 0) <= 1 for size in pick(sizes, dims))
            self.require(
                are_single, f"({number}) a dimension that is dropped has at most 1 element"
            )
        self.require(at_most(sizes, operand), "(C21) the slice fits")
        window = pick(sizes, slices.spanned_dims(len(operand)))
        require_shape(self, slices.shape(shape_of(self.start_indices), window), "C22")
        self.require(same_element(self.operand, self.result), "(C23) the element type is kept")

    def evaluate(self, env: Interpreter) -> Any:
        x, indices, slices = env[self.operand], as_offsets(env[self.start_indices]), self.slices
        sizes = self.sizes if isinstance(self.sizes, tuple) else tuple(map(int, env[self.sizes]))
        shape = slices.shape(indices.shape, pick(sizes, slices.spanned_dims(x.ndim)))
        if 0 not in shape and not at_most(sizes, x.shape):
            raise ValueError(f"a slice of {sizes} does not fit in {x.shape}")
        if max(pick(sizes, slices.collapsed_dims + slices.operand_batching_dims), default=0) > 1:
            raise ValueError(
                f"a slice of {sizes} has several elements in a dimension that it drops"
            )
        slices.require_batches(self, env, x, indices)
        if 0 in shape or x.size == 0:
            return np.zeros(shape, x.dtype)
        index, starts = slices.locate(np.indices(shape, sparse=True), x.ndim, indices.ndim)
        for d, at in starts.items():
            start = np.clip(indices[tuple(at)], 0, x.shape[d] - max(sizes[d], 1))
            index[d] = start + index.get(d, 0)
        return np.broadcast_to(x[tuple(index.get(d, 0) for d in range(x.ndim))], shape)


class Gather(Gathering):
    name = "stablehlo.gather"
    slice_sizes = Property(INTS)

    @property
    def sizes(self) -> Dims:
        return self.slice_sizes


class DynamicGather(Gathering):
    name = "stablehlo.dynamic_gather"
    slice_sizes = Operand()

    def require(self, holds: object, constraint: str) -> None:
        number, _, words = constraint.partition(" ")
        super().require(holds, f"{_IN_DYNAMIC_GATHER.get(number, number)} {words}".strip())

    @property
    def sizes(self) -> Value:
        return self.slice_sizes


class Scatter(Op):
    """Updates that collide are applied in the order of their indices in `updates`.

    Of a window that lies partly outside, StableHLO applies the rest. XLA drops it whole, which
    JAX counts on, so `refc.jit` asks for that with `drops_windows`.
    """

    name = "stablehlo.scatter"
    takes_per_axis = False
    print = Operation.print
    result_count = None
    has_equal_groups = True
    terminator = Return
    inputs = Operands()
    scatter_indices = Operand()
    updates = Operands()
    scatter_dimension_numbers = Property(SCATTER)
    indices_are_sorted = Property(FLAG, default=False)
    unique_indices = Property(FLAG, default=False)
    drops_windows = Property(FLAG, default=False, key="refc.drops_windows")
    update_computation = Body()

    @property
    def slices(self) -> Slices:
        return Slices(*vars(self.scatter_dimension_numbers).values())

    def window_sizes(self, updates_shape: Sequence[T]) -> dict[int, T]:
        """Returns the sizes of a window, by the dimension of the inputs that each spans."""
        spanned = self.slices.spanned_dims(rank_of(self.inputs[0]))
        return dict(zip(spanned, pick(updates_shape, self.slices.window_dims), strict=True))

    @property
    def combiner(self) -> Combiner:
        shape = shape_of(self.updates[0])
        has_one_window = set(pick(shape, others(len(shape), self.slices.window_dims))) <= {1}
        return Combiner(self.update_computation, not (self.unique_indices or has_one_window))

    def check(self) -> None:
        inputs, updates, slices = self.inputs, self.updates, self.slices
        self.require(
            len(inputs) == len(self.results) > 0, "(C5) each input has updates and a result"
        )
        self.require(same_shape(*inputs), "(C1) the inputs have the same shape")
        self.require(same_shape(*updates), "(C3) the updates have the same shape")
        self.require(all(map(same_element, inputs, updates)), "(C6) updates have the inputs' types")
        operand, shape = shape_of(inputs[0]), shape_of(updates[0])
        numbers = "2 22 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 4"
        slices.check(self, operand, self.scatter_indices, len(shape), numbers)
        window = pick(shape, slices.window_dims)
        fits = at_most(window, pick(operand, slices.spanned_dims(len(operand))))
        fits &= compatible(slices.shape(shape_of(self.scatter_indices), window), shape)
        self.require(fits, "(C4) the updates have a window that fits for each index")
        fault = combiner_fault(self.update_computation, self, inputs)
        self.require(not fault, f"(C23) {fault}")
        self.require(same_shape(*inputs, *self.results), "(C24) the shape is kept")

    def evaluate(self, env: Interpreter) -> Any:
        combiner = self.combiner

        def widened(values: Sequence[Value]) -> list[Array]:
            env.require_equal(self, *(env[value].shape for value in values))
            return [x.copy() for x in combiner.held(env.all(values), self.results)]

        results, updates = widened(self.inputs), widened(self.updates)
        indices = as_offsets(env[self.scatter_indices])
        slices, shape = self.slices, updates[0].shape
        slices.require_batches(self, env, results[0], indices)
        expected = slices.shape(indices.shape, pick(shape, slices.window_dims))
        env.require_equal(self, shape, tuple(expected))
        index, starts = slices.locate(np.indices(shape, sparse=True), results[0].ndim, indices.ndim)
        for d, at in starts.items():
            start = indices[tuple(at)]
            if self.drops_windows and (size := self.window_sizes(shape).get(d)):
                fits = (start >= 0) & (start + size <= results[0].shape[d])
                start = np.where(fits, start, -size)
            index[d] = start + index.get(d, 0)
        targets = [index.get(d, 0) for d in range(results[0].ndim)]
        for source, target in collision_free_rounds(shape, targets, results[0].shape):
            old = [result.reshape(-1)[target] for result in results]
            new = [update.reshape(-1)[source] for update in updates]
            merged = combiner.run(env, old + new)
            for result, values in zip(results, merged, strict=True):
                result.reshape(-1)[target] = values
        return combiner.rounded(results, self.results)
