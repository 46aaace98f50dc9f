"""This module defines variables, which are mutable globals under TOSA's names."""

from typing import Self

from xdsl.ir import Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import Property
from refc.dialects.iree.globals import Global, Load, Store


class Variable(Global):
    name = "tosa.variable"
    is_mutable = Property(FLAG, default=True)


class VariableRead(Load):
    name = "tosa.variable_read"


class VariableWrite(Store):
    name = "tosa.variable_write"
    print = Operation.print

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        symbol = parser.parse_attribute()
        attributes = {"global": symbol} | parser.parse_optional_attr_dict()
        parser.parse_punctuation(",")
        return syntax.parse_rest(cls, parser, syntax.parse_operands(parser), attributes)
