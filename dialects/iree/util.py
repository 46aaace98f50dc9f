"""This module defines the ops that hide values from IREE's compiler, or tell it about them."""

from typing import Any, NamedTuple, Self

from xdsl.ir import Attribute, Data
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import DENSE, attribute_kind, list_kind
from refc.dialects.core.op import Op, Operand, Operands, Property, Value
from refc.dialects.core.traits import PURE
from refc.dialects.core.types import ElementType, compatible, element_of
from refc.dialects.iree.assembly import Formatted, resolve, write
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


class Limits(NamedTuple):
    """These hold of an integer, read as unsigned: its least and greatest value, and a divisor."""

    umin: int = 0
    umax: int = 2**64 - 1
    udiv: int = 1

    def admit(self, x: int) -> bool:
        return self.umin <= x <= self.umax and x % (self.udiv or 1) == 0

    def __str__(self) -> str:
        given = (
            item for item in self._asdict().items() if item not in self._field_defaults.items()
        )
        return "<" + ", ".join(f"{key} = {value}" for key, value in given) + ">"


class Assumption(Data[Limits]):
    name = "util.int.assumption"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Limits:
        def entry() -> tuple[str, int]:
            if (key := parser.parse_optional_keyword_in(Limits._fields)) is None:
                parser.raise_error("expected umin, umax or udiv")
            parser.parse_punctuation("=")
            return key, parser.parse_integer(allow_boolean=False) % 2**64

        return Limits(**dict(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, entry)))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(str(self.data))


_ASSUMPTIONS = list_kind(list_kind(attribute_kind(Assumption)))


class AssumeInt(Op):
    """Gives its operands, which must meet the assumptions at some one position of their lists."""

    name = "util.assume.int"
    result_count = None
    result_accepts = ElementType
    values = Operands(ElementType)
    assumptions = Property(_ASSUMPTIONS)

    def check(self) -> None:
        self.require(self.operand_types == self.result_types, "the types are kept")
        self.require(all(element_of(x).kind in "biu" for x in self.values), "it takes integers")
        lengths = list(map(len, self.assumptions))
        fits = len(lengths) == len(self.values) and len({*lengths} - {1}) <= 1 and all(lengths)
        self.require(fits, "each operand has one assumption, or as many as the others")

    def evaluate(self, env: Interpreter) -> Any:
        numbers, lists = env.ints(self.values), self.assumptions
        unsigned = [x % 2 ** element_of(v).bits for x, v in zip(numbers, self.values, strict=True)]
        if not any(
            all(each[n % len(each)].data.admit(x) for x, each in zip(unsigned, lists, strict=True))
            for n in range(max(map(len, lists), default=1))
        ):
            raise self.runtime_error(f"does not hold for {', '.join(map(str, numbers))}")
        return env.all(self.values)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def assumption() -> Assumption:
            return Assumption(Assumption.parse_parameter(parser))

        values, assumptions = list[Value](), []
        while not values or parser.parse_optional_punctuation(","):
            values.append(resolve(parser, parser.parse_unresolved_operand()))
            listed = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, assumption)
            assumptions.append((assumption(),) if listed is None else tuple(listed))
        parser.parse_punctuation(":")
        op = cls.build(*syntax.parse_types(parser), values=values, assumptions=assumptions)
        return syntax.parse_attributes_of(op, parser)

    def print(self, printer: Printer) -> None:
        for n, (value, each) in enumerate(zip(self.values, self.assumptions, strict=True)):
            limits = [str(assumption.data) for assumption in each]
            brackets = ("[", "]") if len(each) > 1 else ("", "")
            write(printer, ", " if n else " ", value, brackets[0], limits, brackets[1])
        write(printer, " : ", self.result_types)
        syntax.print_attributes(self, printer, ["assumptions"])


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


class Align(Formatted):
    """Rounds an integer up to a multiple of a power of two. `legalize-ops` writes that out."""

    name = "util.align"
    form = "$value , $alignment attr-dict : type(results)"
    result_accepts = ElementType
    value = Operand(ElementType)
    alignment = Operand(ElementType)
