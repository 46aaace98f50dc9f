"""This module defines `chlo.broadcast_*`, whose operands first stretch to a common shape."""

from typing import Any, Self

import numpy as np
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.chlo import elementwise  # noqa: F401 (it defines some of the plain ops)
from refc.dialects.core import syntax
from refc.dialects.core.constraints import rank_of, require_shape, shape_of, stretched_size
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS
from refc.dialects.core.op import DEFINED, Property, Value, define_op
from refc.dialects.core.types import BOOL, element_of
from refc.dialects.stablehlo.arithmetic import Complex
from refc.dialects.stablehlo.attributes import Dims, enumeration
from refc.dialects.stablehlo.common import in_range, is_unique, others, same_baseline
from refc.dialects.stablehlo.elementwise import Compare, Elementwise, Select

__all__ = ["Broadcasting"]

DIRECTION = enumeration("comparison_direction", "EQ", "NE", "GE", "GT", "LE", "LT", dialect="chlo")
ORDERING = enumeration(
    "comparison_type", "NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED", dialect="chlo"
)


class Broadcasting(Elementwise):
    """This class comes before the plain op among the bases, and takes that op's formula."""

    broadcast_dimensions = Property(INTS, default=())

    def placement(self, operand: Value) -> Dims:
        """Returns the result's dimension for each of the operand's. By default the last line up."""
        rank = rank_of(operand)
        if self.broadcast_dimensions and rank < self.type.rank:
            return self.broadcast_dimensions
        return tuple(range(self.type.rank - rank, self.type.rank))

    def check_types(self) -> None:
        rank = self.type.rank
        self.require(rank == max(map(rank_of, self.operands)), "it has the operands' highest rank")
        sizes: list[list[int | None]] = [[] for _ in range(rank)]
        for operand in self.operands:
            dims = self.placement(operand)
            fits = len(dims) == rank_of(operand) and is_unique(dims) and in_range(dims, rank)
            self.require(fits, "broadcast_dimensions places each dimension of the smaller operand")
            for d, size in zip(dims, shape_of(operand), strict=True):
                sizes[d].append(size)
        require_shape(self, [stretched_size(self, *column) for column in sizes])
        self.check_elements()

    def check_elements(self) -> None:
        self.require(same_baseline(*self.operands, self.result), "the element types are the same")

    def evaluate(self, env: Interpreter) -> Any:
        def aligned(operand: Value) -> Any:
            x, dims = env[operand], self.placement(operand)
            if not dims:
                return x
            return np.expand_dims(x.transpose(np.argsort(dims)), others(self.type.rank, dims))

        return self.on_arrays(*map(aligned, self.operands))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_op(cls, parser)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        syntax.print_rest(self, printer, short=False)


class BroadcastCompare(Broadcasting, Compare):
    name = "chlo.broadcast_compare"
    comparison_direction = Property(DIRECTION)
    compare_type = Property(ORDERING, default="NOTYPE")

    def check_elements(self) -> None:
        self.require(same_baseline(self.lhs, self.rhs), "the element types are the same")
        self.check_ordering()


class BroadcastComplex(Broadcasting, Complex):
    name = "chlo.broadcast_complex"

    def check_elements(self) -> None:
        self.require(same_baseline(self.lhs, self.rhs), "the element types are the same")
        self.check_parts()


class BroadcastSelect(Broadcasting, Select):
    name = "chlo.broadcast_select"

    def check_elements(self) -> None:
        self.require(element_of(self.pred) is BOOL, "pred holds booleans")
        same = same_baseline(self.on_true, self.on_false, self.result)
        self.require(same, "on_true, on_false and the result have the same element type")


def _define(dialect: str, *names: str) -> None:
    for name in names:
        define_op(f"chlo.broadcast_{name}", Broadcasting, DEFINED[f"{dialect}.{name}"])


_define("stablehlo", "add", "subtract", "multiply", "divide", "remainder", "power", "atan2")
_define("stablehlo", "maximum", "minimum", "and", "or", "xor")
_define("stablehlo", "shift_left", "shift_right_logical", "shift_right_arithmetic")
_define("chlo", "next_after", "polygamma", "zeta")
