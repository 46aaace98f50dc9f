"""This module defines the arithmetic on shapes that TOSA 1.1 adds.

The host does it, as for the `shape` dialect.
"""

from collections.abc import Callable
from operator import add, mul, sub
from typing import Any, ClassVar, Self

from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.constraints import literal, rank_of
from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import Property, define_op
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import type_of
from refc.dialects.scalar.expression import Index, maximum, minimum
from refc.dialects.tosa.base import parse_attributes
from refc.dialects.upstream.shape.base import Require, ShapeOp


class OnShapes(ShapeOp):
    gives = "S"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands(parser)
        return syntax.parse_rest(cls, parser, operands, parse_attributes(parser))

    def check(self) -> None:
        super().check()
        shapes = [*self.results, *(self.operands if "S" in self.takes else ())]
        are_static = all(type_of(shape).is_static for shape in shapes)
        self.require(are_static, "each shape has a static length")
        self.check_lengths([type_of(x).count or 0 for x in self.operands])

    def check_lengths(self, lengths: list[int]) -> None:
        counts = {*lengths, *(type_of(result).count for result in self.results)}
        self.require(len(counts) == 1, "the shapes have one length")


class Dim(OnShapes):
    name = "tosa.dim"
    takes = "T"
    axis = Property(INT)

    def check_lengths(self, lengths: list[int]) -> None:
        rank = rank_of(self.operands[0])
        self.require(0 <= self.axis < rank, f"the axis is from 0 to below {rank}")
        self.require(self.type.count == 1, "it gives one size")

    def formula(self, require: Require, *arguments: Any) -> Any:
        return [arguments[0][self.axis]]


class ConcatShape(OnShapes):
    name = "tosa.concat_shape"
    takes = "S*"

    def check_lengths(self, lengths: list[int]) -> None:
        self.require(self.type.count == sum(lengths), f"it gives {sum(lengths)} sizes")

    def formula(self, require: Require, *arguments: Any) -> Any:
        return [size for shape in arguments for size in shape]


class SliceShape(OnShapes):
    name = "tosa.slice_shape"
    takes = "SSS"

    def check_lengths(self, lengths: list[int]) -> None:
        given = [int(x.elements[0]) for x in map(literal, self.operands[1:]) if x and x.type.count]
        self.require(lengths[1:] == [1, 1] and len(given) == 2, "its start and size are constants")
        start, size = given
        self.require(0 <= start <= lengths[0] - size, "the slice lies within the shape")
        self.require(self.type.count == size, f"it gives {size} sizes")

    def formula(self, require: Require, *arguments: Any) -> Any:
        shape, [start], _ = arguments
        return shape[start.known :][: self.type.count]


class AssertEqualShape(OnShapes):
    name = "tosa.assert_equal_shape"
    traits = UNKNOWN_EFFECTS
    result_count = 0
    takes, gives = "SS", ""
    allow_broadcast = Property(FLAG, default=False)

    def formula(self, require: Require, *arguments: Any) -> Any:
        for x, y in zip(*arguments, strict=True):
            fits = (x.eq(y) | x.eq(1) | y.eq(1)) if self.allow_broadcast else x.eq(y)
            require(fits, "has the sizes {0} and {1}", x, y)
        return []


class EachSize(OnShapes):
    takes = "SS"
    least: ClassVar[tuple[int, ...]]  # No size of each operand may be below its number here.
    size: ClassVar[Callable[..., Index]]

    def formula(self, require: Require, *arguments: Any) -> Any:
        for shape, least in zip(arguments, self.least, strict=False):
            for size in shape:
                require(size >= least, f"needs at least {least}, but has {{0}}", size)
        return list(map(type(self).size, *arguments))


def _define(name: str, size: Callable[..., Index], *least: int) -> None:
    define_op(f"tosa.{name}_shape", EachSize, size=size, least=least)


_define("add", add)
_define("sub", sub)
_define("mul", mul)
_define("max", maximum)
_define("min", minimum)
_define("div_floor", lambda x, y: x // y, 0, 1)
_define("div_ceil", lambda x, y: (x + y - 1) // y, 0, 1)
_define("mod", lambda x, y: x % y, 0, 1)
