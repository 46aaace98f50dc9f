"""This module defines the bases of StableHLO's elementwise ops, and those with own constraints."""

from typing import Any, ClassVar, Self

from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.constraints import rank_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import DENSE
from refc.dialects.core.op import Op, Operand, Property, define_op
from refc.dialects.core.quantized import stored
from refc.dialects.core.traits import CONSTANT_LIKE
from refc.dialects.core.types import BOOL, element_of
from refc.dialects.scalar.elementwise import ElementwiseOp
from refc.dialects.scalar.expression import Scalar, apply, clamp, select
from refc.dialects.scalar.formulas import complex_arithmetic
from refc.dialects.scalar.formulas.bits import total_order_key
from refc.dialects.scalar.formulas.floats import Formula
from refc.dialects.stablehlo import functions
from refc.dialects.stablehlo.attributes import DIRECTION, ORDERING
from refc.dialects.stablehlo.common import same_baseline, same_baseline_type, same_shape
from refc.elements import Array

__all__ = ["Constant", "Elementwise"]

_KINDS = {
    "b": "booleans",
    "i": "signed integers",
    "u": "unsigned integers",
    "f": "floats",
    "c": "complex numbers",
    "q": "quantized numbers",
}
_ORDERINGS = {
    "b": ["UNSIGNED"],
    "i": ["SIGNED", "TOTALORDER"],  # The order is the same, and upstream's programs use it.
    "u": ["UNSIGNED", "TOTALORDER"],
    "f": ["FLOAT", "TOTALORDER"],
    "c": ["FLOAT"],
    "q": ["FLOAT", "TOTALORDER"],
}


class Constant(Op):
    name = "stablehlo.constant"
    traits = CONSTANT_LIKE
    is_elementwise = True
    value = Property(DENSE)

    def check(self) -> None:
        value, element = self.value.type, self.element_type
        fits = value.shape == self.type.shape and value.element in (element, stored(element))
        self.require(fits, "(C1) the value has the result's type")

    def evaluate(self, env: Interpreter) -> Any:
        return self.value.array

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        # This form has a result whose type is not the value's.
        if parser.parse_optional_punctuation("("):
            parser.parse_punctuation(")")
            return syntax.parse_rest(cls, parser, [], parser.parse_optional_properties_dict())
        attributes = parser.parse_optional_attr_dict()
        position, value = parser.pos, DENSE.decode(parser.parse_attribute())
        if value is None:
            parser.raise_error("expected dense<...>", position)
        return syntax.assemble(cls, [], [value.type], attributes | {"value": value})

    def print(self, printer: Printer) -> None:
        if self.value.type != self.type:
            printer.print_string("()")
            syntax.print_rest(self, printer, short=False)
            return
        syntax.print_attributes(self, printer, ["value"])
        printer.print_string(f" {self.value}")


class Elementwise(ElementwiseOp):
    is_elementwise = True
    kinds: ClassVar[str] = "biufcq"  # The last operand has one of these kinds of element.
    takes_per_axis = False
    on_real: ClassVar[Formula | str]  # This is a function of the elements, or names a primitive.
    on_complex: ClassVar[Formula | str | None] = None

    def formula(self, *xs: Scalar) -> Scalar:
        meaning = type(self).on_complex if xs[-1].type.is_complex else type(self).on_real
        if meaning is None:
            raise self.error("has no defined meaning on complex numbers")
        return apply(meaning, *xs) if isinstance(meaning, str) else meaning(*xs)

    def on_arrays(self, *arrays: Array) -> Any:
        if not (meaning := functions.meaning_of(self.name, element_of(self.operands[-1]))):
            return super().on_arrays(*arrays)
        return functions.applied(meaning, arrays, self.element_type, super().on_arrays)

    def check(self) -> None:
        allowed = ", ".join(_KINDS[kind] for kind in self.kinds)
        self.require(element_of(self.operands[-1]).kind in self.kinds, f"it takes {allowed}")
        self.check_types()

    def check_types(self) -> None:
        same = same_baseline_type(*self.operands, self.result)
        self.require(same, "(C1) all its types are the same")


class Unary(Elementwise):
    operand = Operand()


class Binary(Elementwise):
    lhs = Operand()
    rhs = Operand()


class Predicate(Unary):
    def check_types(self) -> None:
        self.require(same_shape(self.operand, self.result), "(C1) the shape stays the same")
        self.require(self.element_type is BOOL, "it gives booleans")


def define(
    base: type[Elementwise],
    name: str,
    kinds: str,
    on_real: Formula | str,
    on_complex: Formula | str | None = None,
) -> None:
    """Makes an op that differs from `base` only in what it takes and computes."""
    name = name if "." in name else f"stablehlo.{name}"
    define_op(name, base, kinds=kinds, on_real=on_real, on_complex=on_complex)


class Compare(Binary):
    name = "stablehlo.compare"
    comparison_direction = Property(DIRECTION)
    compare_type = Property(ORDERING, default="NOTYPE")

    def check_types(self) -> None:
        self.require(same_baseline(self.lhs, self.rhs), "(C1) the element types are the same")
        self.require(same_shape(self.lhs, self.rhs, self.result), "(C2) the shapes are the same")
        self.check_ordering()

    def check_ordering(self) -> None:
        orderings = ["NOTYPE", *_ORDERINGS[element_of(self.lhs).kind]]
        self.require(self.compare_type in orderings, "(C3) compare_type suits the operands")
        self.require(self.element_type is BOOL, "it gives booleans")

    def formula(self, *xs: Scalar) -> Scalar:
        direction = self.comparison_direction.lower()
        if xs[0].type.is_complex:
            return complex_arithmetic.compare(direction, *xs)
        if self.compare_type == "TOTALORDER" and xs[0].type.is_float:
            xs = tuple(map(total_order_key, xs))
        return apply(direction, *xs)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = {"comparison_direction": DIRECTION.encode(DIRECTION.value_from(parser))}
        operands = []
        for _ in range(2):
            parser.parse_punctuation(",")
            operands.append(parser.parse_unresolved_operand())
        if parser.parse_optional_punctuation(","):
            attributes["compare_type"] = ORDERING.encode(ORDERING.value_from(parser))
        return syntax.parse_rest(cls, parser, operands, attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.comparison_direction},")
        syntax.print_operands(printer, self.operands)
        if "compare_type" in self.properties:
            printer.print_string(f", {self.compare_type}")
        syntax.print_rest(self, printer, ["comparison_direction", "compare_type"], short=False)


class Select(Elementwise):
    name = "stablehlo.select"
    pred = Operand()
    on_true = Operand()
    on_false = Operand()

    def check_types(self) -> None:
        self.require(element_of(self.pred) is BOOL, "pred holds booleans")
        fits = rank_of(self.pred) == 0 or same_shape(self.pred, self.on_true)
        self.require(fits, "(C1) pred is a scalar or has the shape of on_true")
        same = same_baseline_type(self.on_true, self.on_false, self.result)
        self.require(same, "(C2) on_true, on_false and the result have the same type")

    def formula(self, *xs: Scalar) -> Scalar:
        return select(*xs)


class Clamp(Elementwise):
    name = "stablehlo.clamp"
    min = Operand()
    operand = Operand()
    max = Operand()

    def check_types(self) -> None:
        for number, bound in (("C1", self.min), ("C2", self.max)):
            fits = rank_of(bound) == 0 or same_shape(bound, self.operand)
            self.require(fits, f"({number}) a bound is a scalar or has the operand's shape")
        self.require(same_baseline(*self.operands), "(C3) the element types are the same")
        kept = same_baseline_type(self.operand, self.result)
        self.require(kept, "(C4) it gives the operand's type")

    def formula(self, *xs: Scalar) -> Scalar:
        least, x, greatest = xs
        if x.type.is_complex:
            return complex_arithmetic.lesser(complex_arithmetic.greater(x, least), greatest)
        return clamp(x, least, greatest)
