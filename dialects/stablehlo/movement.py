"""Ops that make, rearrange and cut tensors, at indices known from their shapes."""

from typing import Any, Self

import numpy as np
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, INTS, read_int, read_list
from refc.dialects.core.op import Op, Operand, Operands, Property, Value
from refc.dialects.core.types import I32, compatible, element_of, tensor_type, type_of
from refc.dialects.scalar.primitives import compute
from refc.dialects.stablehlo.common import (
    at_most,
    in_range,
    is_unique,
    others,
    padded,
    pick,
    rank_of,
    same_element,
    same_type,
    shape_of,
)

__all__ = [
    "BroadcastInDim",
    "Broadcasting",
    "Concatenate",
    "Counting",
    "GetDimensionSize",
    "Pad",
    "Reshape",
    "Reshaping",
    "Reverse",
    "ShapedByOperand",
    "Slice",
    "Transpose",
]


class ShapedByOperand(Op):
    """An op whose `dynamic_` twin takes the result's shape as its last operand."""

    @property
    def output_shape(self) -> Value | None:
        return self.operands[-1] if ".dynamic_" in self.name else None

    def check_output_shape(self, number: str) -> None:
        if self.output_shape is None:
            self.require(self.type.is_static, "the result has a static shape")
        else:
            fits = shape_of(self.output_shape) == (self.type.rank,)
            fits &= element_of(self.output_shape).is_integer
            self.require(fits, f"({number}) the shape operand has an integer for each dimension")

    def shape(self, env: Interpreter) -> tuple[int, ...]:
        if self.output_shape is None:
            return self.type.static_shape
        if (sizes := env[self.output_shape]).min(initial=0) < 0:
            raise ValueError(f"the shape {sizes} has a negative size")
        return tuple(map(int, sizes))


class Counting(ShapedByOperand):
    iota_dimension = Property(INT, "dim")

    def check(self) -> None:
        self.require(0 <= self.iota_dimension < self.type.rank, "(C1) the dimension is in range")
        self.check_output_shape("C2")

    def evaluate(self, env: Interpreter) -> Any:
        shape = self.shape(env)
        count = np.indices(shape, np.int64, sparse=True)[self.iota_dimension]
        return np.broadcast_to(compute("convert", [count], self.element_type), shape)


class Iota(Counting):
    name = "stablehlo.iota"


class DynamicIota(Counting):
    name = "stablehlo.dynamic_iota"
    sizes = Operand()


class Broadcasting(ShapedByOperand):
    operand = Operand()
    broadcast_dimensions = Property(INTS, "dims")

    def check(self) -> None:
        dims = self.broadcast_dimensions
        self.require(same_element(self.operand, self.result), "(C1) the element type is kept")
        self.require(len(dims) == rank_of(self.operand), "(C2) each operand dimension is placed")
        self.require(in_range(dims, self.type.rank), "(C3) the dimensions are in range")
        self.require(is_unique(dims), "(C4) the dimensions are unique")
        for size, d in zip(shape_of(self.operand), dims, strict=True):
            fits = size == 1 or compatible([size], [self.type.shape[d]])
            self.require(fits, "(C5) each operand size is 1 or the result's")
        self.check_output_shape("C7")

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


class Reshaping(ShapedByOperand):
    operand = Operand()

    def check(self) -> None:
        self.require(same_element(self.operand, self.result), "(C1) the element type is kept")
        same_count = compatible([type_of(self.operand).count], [self.type.count])
        self.require(same_count, "(C2) the number of elements is kept")
        self.check_output_shape("C4")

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
    operand = Operand()
    permutation = Property(INTS, "dims")

    def check(self) -> None:
        self.require(same_element(self.operand, self.result), "(C1) the element type is kept")
        is_permutation = sorted(self.permutation) == list(range(rank_of(self.operand)))
        self.require(is_permutation, "(C2) the dimensions are a permutation")
        expected = pick(shape_of(self.operand), self.permutation)
        self.require(compatible(expected, self.type.shape), "(C3) the shape is permuted")

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.operand].transpose(self.permutation)


class Reverse(Op):
    name = "stablehlo.reverse"
    operand = Operand()
    dimensions = Property(INTS, "dims")

    def check(self) -> None:
        self.require(same_type(self.operand, self.result), "(C1) the type is kept")
        self.require(is_unique(self.dimensions), "(C2) the dimensions are unique")
        self.require(in_range(self.dimensions, self.type.rank), "(C3) the dimensions are in range")

    def evaluate(self, env: Interpreter) -> Any:
        return np.flip(env[self.operand], self.dimensions)


class Slice(Op):
    name = "stablehlo.slice"
    operand = Operand()
    start_indices = Property(INTS)
    limit_indices = Property(INTS)
    strides = Property(INTS)

    @property
    def ranges(self) -> list[range]:
        return list(map(range, self.start_indices, self.limit_indices, self.strides))

    def check(self) -> None:
        starts, limits, shape = self.start_indices, self.limit_indices, shape_of(self.operand)
        self.require(same_element(self.operand, self.result), "(C1) the element type is kept")
        lengths = {len(starts), len(limits), len(self.strides), len(shape)}
        self.require(len(lengths) == 1, "(C2) there is a range for each dimension")
        self.require(at_most(starts, limits) and at_most(limits, shape), "(C3) the ranges fit")
        self.require(all(stride > 0 for stride in self.strides), "(C4) the strides are positive")
        expected = list(map(len, self.ranges))
        self.require(compatible(expected, self.type.shape), f"(C5) the shape is {expected}")

    def evaluate(self, env: Interpreter) -> Any:
        if not at_most(self.limit_indices, env[self.operand].shape):
            raise ValueError("the ranges do not fit")
        return env[self.operand][tuple(slice(r.start, r.stop, r.step) for r in self.ranges)]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def read_range(parser: AttrParser) -> tuple[int, int, int]:
            start = read_int(parser)
            parser.parse_punctuation(":")
            limit = read_int(parser)
            return start, limit, read_int(parser) if parser.parse_optional_punctuation(":") else 1

        operand, ranges = parser.parse_unresolved_operand(), read_list(parser, read_range)
        attributes = {
            field.key: INTS.encode(tuple(bounds[part] for bounds in ranges))
            for part, field in enumerate(cls.property_fields)
        }
        return syntax.parse_rest(cls, parser, [operand], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        ranges = (f"{r.start}:{r.stop}" + f":{r.step}" * (r.step != 1) for r in self.ranges)
        printer.print_string(f" [{', '.join(ranges)}]")
        syntax.print_rest(self, printer, [field.key for field in self.property_fields], short=False)


class Concatenate(Op):
    name = "stablehlo.concatenate"
    inputs = Operands()
    dimension = Property(INT, "dim")

    def check(self) -> None:
        axis, shapes = self.dimension, list(map(shape_of, self.inputs))
        self.require(same_element(*self.inputs), "(C1) the element types are the same")
        self.require(shapes, "(C3) there is an input")
        self.require(all(0 <= axis < len(s) for s in shapes), "(C4) the dimension is in range")
        opened = [(*shape[:axis], None, *shape[axis + 1 :]) for shape in shapes]
        self.require(compatible(*opened), "(C2) the shapes differ only in that dimension")
        self.require(same_element(self.inputs[0], self.result), "(C5) the element type is kept")
        sizes = [shape[axis] for shape in shapes]
        total = None if None in sizes else sum(filter(None, sizes))
        summed = [total if d == axis else None for d in range(len(shapes[0]))]
        self.require(compatible(*opened, summed, self.type.shape), "(C6) the sizes add up")

    def evaluate(self, env: Interpreter) -> Any:
        return np.concatenate(env.all(self.inputs), self.dimension)


class Pad(Op):
    name = "stablehlo.pad"
    operand = Operand()
    padding_value = Operand()
    edge_padding_low = Property(INTS, "low")
    edge_padding_high = Property(INTS, "high")
    interior_padding = Property(INTS, "interior")

    def check(self) -> None:
        shape = shape_of(self.operand)
        paddings = self.edge_padding_low, self.edge_padding_high, self.interior_padding
        self.require(rank_of(self.padding_value) == 0, "the padding value is a scalar")
        self.require(same_element(*self.operands, self.result), "(C1) the element type is kept")
        each = all(len(padding) == len(shape) for padding in paddings)
        self.require(each, "(C2) there are paddings for each dimension")
        self.require(
            min(self.interior_padding, default=0) >= 0, "(C3) interior padding is not negative"
        )
        expected = [
            None if size is None else low + size + max(size - 1, 0) * gap + high
            for size, low, high, gap in zip(shape, *paddings, strict=True)
        ]
        fits = compatible(expected, self.type.shape) and all((size or 0) >= 0 for size in expected)
        self.require(fits, f"(C4) the shape is {expected}")

    def evaluate(self, env: Interpreter) -> Any:
        paddings = self.edge_padding_low, self.edge_padding_high, self.interior_padding
        return padded(env[self.operand], env[self.padding_value], *paddings)
