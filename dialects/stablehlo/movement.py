"""This module defines ops that make, measure and rearrange tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refc.dialects.core.constraints import checked_shape, known_integers, rank_of, shape_of, spelled
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, INTS
from refc.dialects.core.op import Op, Operand, Property, Value
from refc.dialects.core.types import I32, Shape, compatible, tensor_type, type_of
from refc.dialects.scalar.primitives import converted
from refc.dialects.stablehlo.common import (
    holds_integers,
    in_range,
    is_unique,
    others,
    pick,
    same_type,
)
from refc.dialects.stablehlo.quantized_rules import axis_of, keeps_axis, keeps_element

__all__ = [
    "BroadcastInDim",
    "Broadcasting",
    "Counting",
    "GetDimensionSize",
    "Reshape",
    "Reshaping",
    "Reverse",
    "ShapedByOperand",
    "Transpose",
]


class ShapedByOperand(Op):
    """The `dynamic_` form of this op takes the result's shape as its last operand."""

    @property
    def output_shape(self) -> Value | None:
        return self.operands[-1] if ".dynamic_" in self.name else None

    def check_output_shape(self, number: str) -> Shape:
        """Returns what is known of the result's shape."""
        shape, bounds = self.type.shape, self.type.bounds
        if self.output_shape is None:
            is_bounded = shape.count(None) == 1 and bool(bounds)
            known = self.type.is_static or (is_bounded and len(self.operands) > 0)
            self.require(known, "the result's shape is static, but for one bounded dimension")
            return shape
        fits = holds_integers(self.output_shape, len(shape))
        self.require(fits, f"({number}) the shape operand has an integer for each dimension")
        sizes = known_integers(self.output_shape)
        agrees = compatible(sizes, shape) and all((size or 0) >= 0 for size in sizes)
        self.require(agrees, f"the shape operand, {spelled(sizes)}, is the result's shape")
        return shape if None in sizes else sizes

    def bounded_size(self, operand: Sequence[Any]) -> Any:
        """Returns the one size that a static op's result leaves open, from the operand's sizes."""
        raise NotImplementedError

    def shape(self, env: Interpreter) -> tuple[int, ...]:
        if self.output_shape is None:
            return tuple(
                self.bounded_size(env[self.operands[0]].shape) if size is None else size
                for size in self.type.shape
            )
        return checked_shape(self, env[self.output_shape].tolist())


class Counting(ShapedByOperand):
    takes_per_axis = False
    iota_dimension = Property(INT, "dim")

    def check(self) -> None:
        self.require(0 <= self.iota_dimension < self.type.rank, "(C1) the dimension is in range")
        self.check_output_shape("C2")

    def evaluate(self, env: Interpreter) -> Any:
        shape = self.shape(env)
        count = np.indices(shape, np.int64, sparse=True)[self.iota_dimension]
        return np.broadcast_to(converted(count, self.element_type), shape)


class Iota(Counting):
    name = "stablehlo.iota"


class DynamicIota(Counting):
    name = "stablehlo.dynamic_iota"
    sizes = Operand()


class Broadcasting(ShapedByOperand):
    has_short_form = False
    operand = Operand()
    broadcast_dimensions = Property(INTS, "dims")

    def check(self) -> None:
        dims = self.broadcast_dimensions
        is_kept = keeps_element(self.operand, self.result, may_stretch=True)
        self.require(is_kept, "(C1) the element type is kept")
        self.require(len(dims) == rank_of(self.operand), "(C2) each operand dimension is placed")
        self.require(in_range(dims, self.type.rank), "(C3) the dimensions are in range")
        self.require(is_unique(dims), "(C4) the dimensions are unique")
        shape = self.check_output_shape("C7")
        for size, d in zip(shape_of(self.operand), dims, strict=True):
            fits = size == 1 or compatible([size], [shape[d]])
            self.require(fits, "(C5) each operand size is 1 or the result's")
        if (axis := axis_of(self.operand)) is not None:
            self.require(axis_of(self.result) == dims[axis], "(C6) the scales move with their axis")

    def bounded_size(self, operand: Sequence[Any]) -> Any:
        d, dims = self.type.shape.index(None), self.broadcast_dimensions
        if d not in dims:
            raise self.error(f"has no operand dimension to give a size to dimension {d}")
        return operand[dims.index(d)]

    def evaluate(self, env: Interpreter) -> Any:
        dims = self.broadcast_dimensions
        ordered = env[self.operand].transpose(np.argsort(dims))
        spread = np.expand_dims(ordered, others(self.type.rank, dims))
        return np.broadcast_to(spread, self.shape(env))


class BroadcastInDim(Broadcasting):
    name = "stablehlo.broadcast_in_dim"


class DynamicBroadcastInDim(Broadcasting):
    name = "stablehlo.dynamic_broadcast_in_dim"
    sizes = Operand()
    known_expanding_dimensions = Property(INTS, default=())
    known_nonexpanding_dimensions = Property(INTS, default=())

    def check(self) -> None:
        super().check()
        expanding, kept = self.known_expanding_dimensions, self.known_nonexpanding_dimensions
        self.require(is_unique(expanding + kept), "(C8) no dimension has two hints")
        for number, dims in (("C9", expanding), ("C10", kept)):
            are_valid = in_range(dims, rank_of(self.operand))
            self.require(are_valid, f"({number}) the hints name dimensions of the operand")

    def evaluate(self, env: Interpreter) -> Any:
        sizes, shape = env[self.operand].shape, self.shape(env)
        for d in self.known_nonexpanding_dimensions:
            env.require_equal(self, sizes[d], shape[self.broadcast_dimensions[d]])
        return super().evaluate(env)


class Reshaping(ShapedByOperand):
    has_short_form = False
    operand = Operand()

    def check(self) -> None:
        self.require(keeps_element(self.operand, self.result), "(C1) the element type is kept")
        count = tensor_type(self.check_output_shape("C4"), self.element_type).count
        same_count = compatible([type_of(self.operand).count], [count])
        self.require(same_count, "(C2) the number of elements is kept")
        self.require(keeps_axis(self.operand, self.result), "(C3) the quantized axis stays whole")

    def bounded_size(self, operand: Sequence[Any]) -> Any:
        return math.prod(operand) // max(math.prod(self.type.static_shape), 1)

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.operand].reshape(self.shape(env))


class Reshape(Reshaping):
    name = "stablehlo.reshape"


class DynamicReshape(Reshaping):
    name = "stablehlo.dynamic_reshape"
    sizes = Operand()


class GetDimensionSize(Op):
    name = "stablehlo.get_dimension_size"
    operand = Operand()
    dimension = Property(INT, "dim")

    def check(self) -> None:
        self.require(0 <= self.dimension < rank_of(self.operand), "(C1) the dimension is in range")
        self.require(self.type == tensor_type((), I32), "it gives a tensor<i32>")

    def evaluate(self, env: Interpreter) -> Any:
        if (size := env[self.operand].shape[self.dimension]) > I32.limits[1]:
            raise ValueError(f"{size} does not fit in i32")
        return np.int32(size)


class Transpose(Op):
    name = "stablehlo.transpose"
    has_short_form = False
    operand = Operand()
    permutation = Property(INTS, "dims")

    def check(self) -> None:
        self.require(keeps_element(self.operand, self.result), "(C1) the element type is kept")
        is_permutation = sorted(self.permutation) == list(range(rank_of(self.operand)))
        self.require(is_permutation, "(C2) the dimensions are a permutation")
        expected = pick(shape_of(self.operand), self.permutation)
        self.require(compatible(expected, self.type.shape), "(C3) the shape is permuted")
        if (axis := axis_of(self.result)) is not None:
            moves = axis_of(self.operand) == self.permutation[axis]
            self.require(moves, "(C4) the scales move with their axis")

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.operand].transpose(self.permutation)


class Reverse(Op):
    name = "stablehlo.reverse"
    takes_per_axis = False
    operand = Operand()
    dimensions = Property(INTS, "dims")

    def check(self) -> None:
        self.require(same_type(self.operand, self.result), "(C1) the type is kept")
        self.require(is_unique(self.dimensions), "(C2) the dimensions are unique")
        self.require(in_range(self.dimensions, self.type.rank), "(C3) the dimensions are in range")

    def evaluate(self, env: Interpreter) -> Any:
        return np.flip(env[self.operand], self.dimensions)
