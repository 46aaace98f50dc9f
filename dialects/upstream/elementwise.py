"""This module holds what the elementwise ops of MLIR's own dialects share."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser, UnresolvedOperand

from refc.dialects.core import syntax
from refc.dialects.core.op import Operands, define_op
from refc.dialects.core.types import (
    BOOL,
    ElementType,
    TensorType,
    element_of,
    integer_type,
    tensor_type,
)
from refc.dialects.scalar.elementwise import ElementwiseOp
from refc.dialects.scalar.expression import Scalar, captured


def unsigned(x: Scalar) -> Scalar:
    return x.to(integer_type(x.type.bits, signed=False)) if x.type.kind == "i" else x


def parse_flagged_operands(parser: Parser) -> list[UnresolvedOperand]:
    """Parses operands, and drops flags such as `fastmath<fast>`, which only allow liberties."""
    operands = syntax.parse_operands(parser)
    if parser.parse_optional_keyword_in(("fastmath", "overflow")):
        parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_identifier)
    return operands


class ScalarOp(ElementwiseOp):
    """Takes scalars, or tensors whose elements it treats one by one."""

    print = Operation.print
    result_accepts = ElementType | TensorType
    arguments = Operands(ElementType | TensorType)


class SimpleOp(ScalarOp):
    """Has no properties, and the syntax that most ops of `arith`, `math` and `complex` share."""

    kinds: ClassVar[Sequence[str]]  # These are the kinds of each operand, and then of the result.
    function: ClassVar[Callable[..., Scalar]]

    def check(self) -> None:
        values = (*self.operands, self.result)
        self.require(len(values) == len(self.kinds), f"it has {len(self.kinds) - 1} operands")
        pairs = zip(values, self.kinds, strict=True)
        self.require(all(element_of(x).kind in kinds for x, kinds in pairs), "types suit it")
        shapes = {x.type.shape if isinstance(x.type, TensorType) else None for x in values}
        self.require(len(shapes) == 1, "its operands and its result have one shape")
        gives = self.formula(*map(captured, self.operands)).type
        self.require(gives is self.element_type, f"it gives {gives}")

    def formula(self, *xs: Scalar) -> Scalar:
        return type(self).function(*xs)

    @classmethod
    def _implied(cls, first: Attribute) -> Attribute:
        if isinstance(first, TensorType):
            return tensor_type(first.shape, BOOL) if cls.kinds[-1] == "b" else first
        if isinstance(first, ElementType) and first.is_complex and cls.kinds[-1] == "f":
            return first.part
        return BOOL if cls.kinds[-1] == "b" else first

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Parses `: A`, `: A, B` or `: A, B to C`.

        A test gives booleans, and `abs` a real number.
        """
        operands, attributes = parse_flagged_operands(parser), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        types = syntax.parse_types(parser)
        result = (
            parser.parse_type() if parser.parse_optional_keyword("to") else cls._implied(types[0])
        )
        types += types[-1:] * (len(operands) - len(types))
        values = parser.resolve_operands(operands, types, parser.pos)
        return syntax.assemble(cls, values, [result], attributes)


def define(
    name: str, kinds: str, function: Callable[..., Scalar], base: type[SimpleOp] = SimpleOp
) -> None:
    define_op(name, base, kinds=kinds.split(), function=function)


class SameTypeOp(SimpleOp):
    """Takes operands of its result's type."""

    def check(self) -> None:
        self.require({*self.operand_types} == {self.result.type}, "it takes its result's type")
        super().check()
