"""This module parses and prints the signatures of IREE's dispatches.

A dynamic type has its sizes, and a result that updates an operand in place is tied to it by name:

    (index, tensor<?xf32>{%n}, tensor<4xi32>) -> (tensor<?xf32>{%n}, %counts)
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Attribute
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX
from refc.dialects.iree.assembly import dims, parse_dims, resolve, write

TIED = "tied_operands"  # This attribute gives, for each result, its operand's position or UNTIED.
UNTIED = -1


class Shaped(NamedTuple):
    """A type with its dynamic sizes. A tied result also has the operand that it updates."""

    type: Attribute
    sizes: Sequence[Value]
    tied: Value | None = None


def parse_result(parser: Parser) -> Shaped:
    """Parses `T{sizes}`, `%tied{sizes}` or `%tied as T{sizes}`."""
    operand = parser.parse_optional_unresolved_operand()
    tied = resolve(parser, operand) if operand else None
    type = tied.type if tied and not parser.parse_optional_keyword("as") else parser.parse_type()
    return Shaped(type, parse_dims(parser), tied)


def parse_results(parser: Parser) -> list[Shaped]:
    parens = parser.Delimiter.PAREN
    listed = parser.parse_optional_comma_separated_list(parens, lambda: parse_result(parser))
    return [parse_result(parser)] if listed is None else list(listed)


class Signature(NamedTuple):
    arguments: Sequence[Value]
    argument_sizes: list[Value]
    result_types: list[Attribute]
    result_sizes: list[Value]
    tied: Attribute


def parse_signature(parser: Parser, operands: Sequence[UnresolvedOperand]) -> Signature:
    """Parses `: (types) -> results` for these operands."""
    parser.parse_punctuation(":")
    position, takes = parser.pos, parse_results(parser)
    arguments = list(parser.resolve_operands(operands, [x.type for x in takes], position))
    parser.parse_punctuation("->")
    position, gives = parser.pos, parse_results(parser)
    if any(x.tied and x.tied not in arguments for x in gives):
        parser.raise_error("a result is tied to a value that is not an operand", position)
    tied = (arguments.index(x.tied) if x.tied else UNTIED for x in gives)
    return Signature(
        arguments,
        [size for x in takes for size in x.sizes],
        [x.type for x in gives],
        [size for x in gives for size in x.sizes],
        ArrayAttr(NumberAttr.of(n, INDEX) for n in tied),
    )


def print_shaped(printer: Printer, items: Sequence[Shaped], is_bare: bool = False) -> None:
    """Prints a list of types. If it `is_bare`, it has no parentheses."""
    write(printer, "" if is_bare else "(")
    printer.print_list(items, lambda x: write(printer, x.tied or x.type, *dims(x.sizes)))
    write(printer, "" if is_bare else ")")
