"""This module defines the ops of MLIR's `builtin` dialect, but for the module, which is xDSL's."""

from typing import Self

from xdsl.ir import Attribute
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.op import Op, Operand


class Identity(Op):
    """This is the base of the ops that give their operand back, and that `legalize-ops` drops."""

    result_accepts = Attribute
    operand = Operand(Attribute)

    def check(self) -> None:
        self.require(self.operand.type == self.result.type, "it gives the type of its operand")


class UnrealizedCast(Identity):
    """Joins VHLO's types to those of other dialects, which are the same types in refc."""

    name = "builtin.unrealized_conversion_cast"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_typed_operands(parser)
        parser.parse_keyword("to")
        types = syntax.parse_types(parser)
        return syntax.assemble(cls, operands, types, parser.parse_optional_attr_dict())
