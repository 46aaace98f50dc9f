"""This module defines TOSA's loops and branches, which are StableHLO's in another syntax."""

from typing import Self

from xdsl.ir import Operation
from xdsl.parser import Parser

from refc.dialects import stablehlo
from refc.dialects.core import syntax
from refc.dialects.core.types import BOOL, tensor_type
from refc.dialects.stablehlo.common import Return


class Yield(Return):
    name = "tosa.yield"


class WhileLoop(stablehlo.While):
    name = "tosa.while_loop"
    print = Operation.print  # Its pretty syntax is not that of `stablehlo.while`.

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Parses `(%argument = %operand) : (T) -> T {...} do {^bb0(%argument: T): ...}`."""
        names, operands = syntax.parse_bindings(parser)
        parser.parse_punctuation(":")
        values, results = syntax.parse_function_signature(parser, operands)
        cond = parser.parse_region([n.resolve(x.type) for n, x in zip(names, values, strict=True)])
        parser.parse_keyword("do")
        regions = [cond, parser.parse_region()]
        return syntax.assemble(
            cls, values, results, syntax.parse_keyword_attributes(parser), regions
        )


class CondIf(stablehlo.If):
    name = "tosa.cond_if"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Parses `%c (%arg = %operand) : C (T) -> U {...} else {...}`, or `%c -> (U) {...}`."""
        condition = parser.parse_unresolved_operand()
        start, is_bound = parser.pos, parser.parse_optional_punctuation("(")
        parser._resume_from(start)
        operands = syntax.parse_bindings(parser)[1] if is_bound else []
        is_typed = parser.parse_optional_punctuation(":")
        type = parser.parse_type() if is_typed else tensor_type((), BOOL)
        if is_bound:
            values, results = syntax.parse_function_signature(parser, operands)
        else:
            values, results = [], syntax.parse_result_types(parser)
        regions = [parser.parse_region()]
        parser.parse_keyword("else")
        regions.append(parser.parse_region())
        values.insert(0, parser.resolve_operand(condition, type))
        return syntax.assemble(cls, values, results, parser.parse_optional_attr_dict(), regions)
