"""Loops and branches. Once read they are StableHLO's, under TOSA's names."""

from typing import Self

from xdsl.ir import Attribute
from xdsl.parser import Parser, UnresolvedOperand

from refc.dialects import stablehlo
from refc.dialects.core import syntax
from refc.dialects.core.op import Value
from refc.dialects.core.types import BOOL, tensor_type
from refc.dialects.stablehlo.common import Return


class Yield(Return):
    name = "tosa.yield"


def _parse_signature(
    parser: Parser, operands: list[UnresolvedOperand]
) -> tuple[list[Value], list[Attribute]]:
    """`(A, B) -> (C, D)`."""
    position, signature = parser.pos, parser.parse_function_type()
    values = parser.resolve_operands(operands, signature.inputs.data, position)
    return list(values), list(signature.outputs)


def _parse_extra(parser: Parser) -> dict[str, Attribute]:
    extra = parser.parse_optional_attr_dict_with_keyword()
    return dict(extra.data) if extra else {}


class WhileLoop(stablehlo.While):
    name = "tosa.while_loop"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """`(%argument = %operand) : (T) -> T {...} do {^bb0(%argument: T): ...}`."""
        names, operands = syntax.parse_bindings(parser)
        parser.parse_punctuation(":")
        values, results = _parse_signature(parser, operands)
        cond = parser.parse_region([n.resolve(x.type) for n, x in zip(names, values, strict=True)])
        parser.parse_keyword("do")
        regions = [cond, parser.parse_region()]
        return syntax.assemble(cls, values, results, _parse_extra(parser), regions)


class CondIf(stablehlo.If):
    name = "tosa.cond_if"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """`%c (%argument = %operand) : C (T) -> U {...} else {...}`, or once `%c -> (U) {...}`."""
        condition = parser.parse_unresolved_operand()
        start, is_bound = parser.pos, parser.parse_optional_punctuation("(")
        parser._resume_from(start)
        operands = syntax.parse_bindings(parser)[1] if is_bound else []
        is_typed = parser.parse_optional_punctuation(":")
        type = parser.parse_type() if is_typed else tensor_type((), BOOL)
        if is_bound:
            values, results = _parse_signature(parser, operands)
        else:
            values, results = [], syntax.parse_result_types(parser)
        regions = [parser.parse_region()]
        parser.parse_keyword("else")
        regions.append(parser.parse_region())
        values.insert(0, parser.resolve_operand(condition, type))
        return syntax.assemble(cls, values, results, parser.parse_optional_attr_dict(), regions)
