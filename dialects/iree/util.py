"""This module defines the ops with which IREE's tests hide values from a compiler."""

from typing import Any, Self

from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import DENSE
from refc.dialects.core.op import Op, Operands, Property
from refc.dialects.core.traits import PURE
from refc.dialects.core.types import compatible
from refc.dialects.upstream import arith


class UnfoldableConstant(arith.Constant):
    """Gives a constant that `evaluate-constants` leaves alone."""

    name = "util.unfoldable_constant"
    traits = PURE


class OptimizationBarrier(Op):
    name = "util.optimization_barrier"
    result_count = None
    result_accepts = Attribute
    values = Operands(Attribute)

    def check(self) -> None:
        self.require(self.values and self.operand_types == self.result_types, "the types are kept")

    def evaluate(self, env: Interpreter) -> Any:
        return env.all(self.values)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes, values = parser.parse_optional_attr_dict(), syntax.parse_typed_operands(parser)
        return syntax.assemble(cls, values, [value.type for value in values], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer)
        printer.print_string(" ")
        syntax.print_typed_operands(printer, self.values)


class DynamicConstant(Op):
    """Gives a constant under a type that does not tell all its sizes."""

    name = "flow.tensor.dynamic_constant"
    value = Property(DENSE)

    def check(self) -> None:
        held = self.value.type
        fits = held.element is self.element_type and compatible(held.shape, self.type.shape)
        self.require(fits, "the value has the result's type, but for dynamic sizes")

    def evaluate(self, env: Interpreter) -> Any:
        return self.value.array

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict() | {"value": parser.parse_attribute()}
        return syntax.assemble(cls, [], syntax.parse_result_types(parser), attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer, ["value"])
        printer.print_string(f" {self.value} -> {self.type}")
