"""This module defines ops that cut, join and pad tensors."""

from typing import Any, Self

import numpy as np
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.constraints import (
    known_integers,
    rank_of,
    replaced,
    require_shape,
    same_element,
    shape_of,
    spelled,
    total_size,
)
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, INTS, read_int, read_list
from refc.dialects.core.op import Op, Operand, Operands, Property
from refc.dialects.core.types import I32, Shape, compatible, tensor_type
from refc.dialects.core.windows import padded, padded_size
from refc.dialects.stablehlo.attributes import Dims
from refc.dialects.stablehlo.common import at_most, holds_integers
from refc.elements import Array

__all__ = [
    "Concatenate",
    "DynamicPad",
    "Pad",
    "Padding",
    "RealDynamicSlice",
    "SetDimensionSize",
    "Slice",
]


def _integers(arrays: list[Array]) -> list[Dims]:
    return [tuple(map(int, array)) for array in arrays]


class Slice(Op):
    name = "stablehlo.slice"
    takes_per_axis = False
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
        require_shape(self, list(map(len, self.ranges)), "C5")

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


class RealDynamicSlice(Op):
    """Computes `slice` with its ranges as operands. A range moves until it fits."""

    name = "stablehlo.real_dynamic_slice"
    takes_per_axis = False
    operand = Operand()
    start_indices = Operand()
    limit_indices = Operand()
    strides = Operand()

    def check(self) -> None:
        rank, ranges = rank_of(self.operand), self.operands[1:]
        self.require(same_element(self.operand, self.result), "the element type is kept")
        self.require(self.type.rank == rank, "the rank is kept")
        each = all(holds_integers(x, rank) for x in ranges)
        self.require(each, "there is an integer start, limit and stride for each dimension")
        self.require(same_element(*ranges), "the starts, limits and strides have the same type")

    def evaluate(self, env: Interpreter) -> Any:
        x, ranges = env[self.operand], []
        for size, start, limit, stride in zip(
            x.shape, *_integers(env.all(self.operands[1:])), strict=True
        ):
            if not (0 <= limit - start <= size and stride > 0):
                raise ValueError(f"it has the range {start}:{limit}:{stride} in a size of {size}")
            first = min(max(start, 0), size - (limit - start))
            ranges.append(slice(first, first + limit - start, stride))
        return x[tuple(ranges)]


class Concatenate(Op):
    name = "stablehlo.concatenate"
    has_short_form = False
    takes_per_axis = False
    inputs = Operands()
    dimension = Property(INT, "dim")

    def check(self) -> None:
        axis, shapes = self.dimension, list(map(shape_of, self.inputs))
        self.require(same_element(*self.inputs), "(C1) the element types are the same")
        self.require(shapes, "(C3) there is an input")
        self.require(all(0 <= axis < len(s) for s in shapes), "(C4) the dimension is in range")
        opened = [replaced(shape, axis, None) for shape in shapes]
        self.require(compatible(*opened), "(C2) the shapes differ only in that dimension")
        self.require(same_element(self.inputs[0], self.result), "(C5) the element type is kept")
        summed = replaced(opened[0], axis, total_size(*(shape[axis] for shape in shapes)))
        self.require(compatible(*opened, summed, self.type.shape), "(C6) the sizes add up")

    def evaluate(self, env: Interpreter) -> Any:
        return np.concatenate(env.all(self.inputs), self.dimension)


class Padding(Op):
    takes_per_axis = False
    operand = Operand()
    padding_value = Operand()

    def check_paddings(self, low: Shape, high: Shape, interior: Shape) -> None:
        shape = shape_of(self.operand)
        self.require(rank_of(self.padding_value) == 0, "(I2) the padding value is a scalar")
        is_kept = same_element(self.operand, self.padding_value, self.result)
        self.require(is_kept, "(C1) the element type is kept")
        each = len(low) == len(high) == len(interior) == len(shape)
        self.require(each, "(C2) there are paddings for each dimension")
        self.require(all((n or 0) >= 0 for n in interior), "(C3) interior padding is not negative")
        expected = [
            None if None in row else padded_size(*(n or 0 for n in row))
            for row in zip(shape, low, high, interior, strict=True)
        ]
        fits = compatible(expected, self.type.shape) and all((size or 0) >= 0 for size in expected)
        self.require(fits, f"(C4) the shape is {spelled(expected)}")

    def pad(self, env: Interpreter, low: Dims, high: Dims, interior: Dims) -> Array:
        x = env[self.operand]
        if min(interior, default=0) < 0:
            raise ValueError(f"the interior padding {interior} is negative")
        if (least := min(map(padded_size, x.shape, low, high, interior), default=0)) < 0:
            raise ValueError(f"it has the negative size {least}")
        return padded(x, env[self.padding_value], low, high, interior)


class Pad(Padding):
    name = "stablehlo.pad"
    edge_padding_low = Property(INTS, "low")
    edge_padding_high = Property(INTS, "high")
    interior_padding = Property(INTS, "interior")

    def check(self) -> None:
        self.check_paddings(self.edge_padding_low, self.edge_padding_high, self.interior_padding)

    def evaluate(self, env: Interpreter) -> Any:
        return self.pad(env, self.edge_padding_low, self.edge_padding_high, self.interior_padding)


class DynamicPad(Padding):
    name = "stablehlo.dynamic_pad"
    edge_padding_low = Operand()
    edge_padding_high = Operand()
    interior_padding = Operand()

    def check(self) -> None:
        each = all(holds_integers(x, rank_of(self.operand)) for x in self.operands[2:])
        self.require(each, "(C2) there are integer paddings for each dimension")
        self.check_paddings(*map(known_integers, self.operands[2:]))

    def evaluate(self, env: Interpreter) -> Any:
        return self.pad(env, *_integers(env.all(self.operands[2:])))


class SetDimensionSize(Op):
    """Keeps the first `size` elements along a dimension. Any that it adds are zero."""

    name = "stablehlo.set_dimension_size"
    takes_per_axis = False
    operand = Operand()
    size = Operand()
    dimension = Property(INT, "dim")

    def check(self) -> None:
        shape, d = shape_of(self.operand), self.dimension
        self.require(0 <= d < len(shape), "the dimension is in range")
        self.require(self.size.type == tensor_type((), I32), "the size is a tensor<i32>")
        self.require(same_element(self.operand, self.result), "the element type is kept")
        opened = replaced(shape, d, None)
        self.require(compatible(opened, self.type.shape), "the other sizes are kept")

    def evaluate(self, env: Interpreter) -> Any:
        x, size = env[self.operand], int(env[self.size])
        if size < 0:
            raise ValueError(f"it has the negative size {size}")
        none = (0,) * x.ndim
        high = replaced(none, self.dimension, size - x.shape[self.dimension])
        return padded(x, np.zeros((), x.dtype), none, high, none)
