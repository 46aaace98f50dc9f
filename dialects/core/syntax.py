"""The pretty syntax that an op has unless it defines its own. It is StableHLO's convention:

    name %a, %b, keyword = value {other attributes} : types {regions}

An op with several groups of operands labels them: `name ins(%a) outs(%b)`. The types are one
shared type, a list of operand types when there is no result, or a function type.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from xdsl.dialects.builtin import FunctionType, UnitAttr
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.parser import AttrParser, Parser, UnresolvedOperand
from xdsl.printer import Printer

from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES, DeclaredOp
from refc.dialects.core.kinds import Kind
from refc.dialects.core.types import I32

_OpT = TypeVar("_OpT", bound=DeclaredOp)


def parse_op(cls: type[_OpT], parser: Parser) -> _OpT:
    attributes: dict[str, Attribute] = {}
    if cls.has_segments():
        groups = [
            parse_operands_in_parens(parser) if parser.parse_optional_keyword(field.name) else []
            for field in cls.operand_fields
        ]
        attributes[SEGMENT_SIZES] = IntsAttr.of(map(len, groups), I32)
        operands = [operand for group in groups for operand in group]
        parser.parse_optional_punctuation(",")
    else:
        # After a bare name, such as `kernel.barrier`, a value belongs to the next op.
        operands = parse_operands(parser) if cls.operand_fields or cls.result_count else []
    return parse_rest(cls, parser, operands, attributes | parse_keywords(cls, parser))


def parse_keywords(cls: type[DeclaredOp], parser: Parser) -> dict[str, Attribute]:
    fields = {field.keyword: field for field in cls.property_fields if field.keyword}
    found = {}
    while keyword := parser.parse_optional_keyword_in(fields):
        if fields[keyword].key in found:
            parser.raise_error(f"'{keyword}' is given twice")
        found[fields[keyword].key] = parse_value(fields[keyword].kind, parser)
        parser.parse_optional_punctuation(",")
    return found


def parse_value(kind: Kind[Any], parser: Parser) -> Attribute:
    """Parses `= value`."""
    parser.parse_punctuation("=")
    return kind.encode(kind.read(parser)) if kind.read else parser.parse_attribute()


def parse_operands(parser: Parser) -> list[UnresolvedOperand]:
    """Parses operands with a comma after each, which the last may lack."""
    operands = []
    while operand := parser.parse_optional_unresolved_operand():
        operands.append(operand)
        if not parser.parse_optional_punctuation(","):
            break
    return operands


def parse_operands_in_parens(parser: Parser) -> list[UnresolvedOperand]:
    with parser.in_parens():
        return parse_operands(parser)


def parse_bindings(
    parser: Parser,
) -> tuple[list[Parser.UnresolvedArgument], list[UnresolvedOperand]]:
    """Parses `(%argument = %operand, ...)`."""

    def binding() -> tuple[Parser.UnresolvedArgument, UnresolvedOperand]:
        argument = parser.parse_argument(expect_type=False)
        parser.parse_punctuation("=")
        return argument, parser.parse_unresolved_operand()

    pairs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, binding)
    return [argument for argument, _ in pairs], [operand for _, operand in pairs]


def parse_colon_type(parser: AttrParser) -> Attribute:
    """Parses `: T`."""
    parser.parse_punctuation(":")
    return parser.parse_type()


def parse_types(parser: Parser) -> list[Attribute]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


def parse_result_types(parser: Parser) -> list[Attribute]:
    """Parses `-> T`, `-> (T, U)` or nothing."""
    if not parser.parse_optional_punctuation("->"):
        return []
    listed = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [parser.parse_type()] if listed is None else list(listed)


def parse_typed_operands(parser: Parser) -> Sequence[SSAValue]:
    """Parses `%a, %b : A, B` or nothing."""
    if not (operands := parse_operands(parser)):
        return []
    parser.parse_punctuation(":")
    return parser.resolve_operands(operands, parse_types(parser), parser.pos)


def parse_function_signature(
    parser: Parser, operands: Sequence[UnresolvedOperand]
) -> tuple[list[SSAValue], list[Attribute]]:
    """Parses `(A, B) -> (C, D)`, and returns the typed operands and the result types."""
    position, type = parser.pos, parser.parse_type()
    if not isinstance(type, FunctionType):
        parser.raise_error("expected a function type", position)
    return list(parser.resolve_operands(operands, type.inputs.data, position)), list(type.outputs)


def parse_attributes_of(op: _OpT, parser: Parser) -> _OpT:
    """Parses the attribute dictionary that may end an op, and returns the op with it."""
    op.attributes |= parser.parse_optional_attr_dict()
    return op


def parse_keyword_attributes(parser: Parser) -> dict[str, Attribute]:
    """Parses `attributes {...}` or nothing."""
    found = parser.parse_optional_attr_dict_with_keyword()
    return dict(found.data) if found else {}


def parse_properties(parser: Parser) -> dict[str, Attribute]:
    """Parses `<{key = value}>`, `<key = value, flag>` or nothing."""

    def entry() -> tuple[str, Attribute]:
        key = parser.parse_identifier()
        return key, parser.parse_attribute() if parser.parse_optional_punctuation(
            "="
        ) else UnitAttr()

    if not parser.parse_optional_punctuation("<"):
        return {}
    if parser._current_token.text in ("{", ">"):
        found = parser.parse_optional_attr_dict()
    else:
        found = dict(parser.parse_comma_separated_list(parser.Delimiter.NONE, entry))
    parser.parse_punctuation(">")
    return found


def parse_argument(parser: Parser) -> Parser.Argument:
    """Parses `%a: A loc(...)`, and drops the location."""
    argument = parser.parse_argument()
    parser.parse_optional_location()
    return argument


def parse_arguments(parser: Parser) -> list[Parser.Argument] | None:
    """Parses `(%a: A, ...)` if it comes next."""
    parens = parser.Delimiter.PAREN
    return parser.parse_optional_comma_separated_list(parens, lambda: parse_argument(parser))


def parse_rest(
    cls: type[_OpT],
    parser: Parser,
    operands: Sequence[UnresolvedOperand],
    attributes: dict[str, Attribute],
) -> _OpT:
    """Parses the attribute dictionary, the types and the regions."""
    attributes |= parser.parse_optional_attr_dict()
    inputs, outputs = list[Attribute](), list[Attribute]()
    position = parser.pos
    if parser.parse_optional_punctuation(":"):
        inputs, outputs = _parse_signature(cls, parser, len(operands))
    values = parser.resolve_operands(operands, inputs, position)
    regions = [parser.parse_region() for _ in cls.body_fields]
    while cls.has_more_regions and (region := parser.parse_optional_region()):
        regions.append(region)
    return assemble(cls, values, outputs, attributes, regions)


def _parse_signature(
    cls: type[DeclaredOp], parser: Parser, operand_count: int
) -> tuple[list[Attribute], list[Attribute]]:
    inputs = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    if inputs is not None:
        if parser._current_token.text != "->":
            parser.raise_error("expected '->'")
        return list(inputs), parse_result_types(parser)
    types = parse_types(parser)
    if isinstance(types[0], FunctionType):  # The signature is a type alias.
        return list(types[0].inputs), list(types[0].outputs)
    if cls.result_count == 0:
        return types, []
    if outputs := parse_result_types(parser):  # CHLO writes `A, B -> C`.
        return types, outputs
    # The last type stands for the remaining operands and for the result.
    return (types + [types[-1]] * operand_count)[:operand_count], types[-1:]


def assemble(
    cls: type[_OpT],
    operands: Sequence[SSAValue],
    result_types: Sequence[Attribute],
    attributes: dict[str, Attribute],
    regions: Sequence[Region] = (),
) -> _OpT:
    op = cls.create(
        operands=operands, result_types=result_types, attributes=attributes, regions=regions
    )
    claim_properties(op)
    return op


def claim_properties(op: DeclaredOp) -> None:
    """Moves properties out of the attributes, where older and pretty spellings write them."""
    for key in (SEGMENT_SIZES, *(field.key for field in op.property_fields)):
        if key in op.attributes:
            op.properties[key] = op.attributes.pop(key)


def print_op(op: DeclaredOp, printer: Printer) -> None:
    if op.has_segments():
        for group in op.operand_fields:
            if values := op.group(group.name):
                printer.print_string(f" {group.name}")
                printer.print_operands(values)
    else:
        print_operands(printer, op.operands)
    if keywords := spell_keywords(op):
        printer.print_string(f", {keywords}" if op.operands else f" {keywords}")
    shown = [field.key for field in op.property_fields if field.keyword]
    print_rest(op, printer, shown, op.has_short_form)


def spell_keywords(op: DeclaredOp) -> str:
    return ", ".join(
        f"{f.keyword} = "
        + (f.kind.spell(getattr(op, f.name)) if f.kind.spell else str(op.properties[f.key]))
        for f in op.property_fields
        if f.keyword and f.key in op.properties
    )


def print_operands(printer: Printer, values: Sequence[SSAValue]) -> None:
    if values:
        printer.print_string(" ")
        printer.print_list(values, printer.print_ssa_value)


def spell_types(types: Iterable[Attribute]) -> str:
    return ", ".join(map(str, types))


def print_typed_operands(printer: Printer, values: Sequence[SSAValue]) -> None:
    if values:
        printer.print_list(values, printer.print_ssa_value)
        printer.print_string(" : " + spell_types(value.type for value in values))


def print_attributes(
    op: DeclaredOp, printer: Printer, shown: Iterable[str] = (), keyword: bool = False
) -> None:
    printer.print_op_attributes(
        op.properties | op.attributes,
        reserved_attr_names=(SEGMENT_SIZES, *shown),
        print_keyword=keyword,
    )


def print_rest(
    op: DeclaredOp, printer: Printer, shown: Iterable[str] = (), short: bool = True
) -> None:
    """Prints what `parse_rest` parses. `shown` are the properties that are already printed."""
    print_attributes(op, printer, shown)
    if short and op.result_count == 0 and (op.operands or not op.regions):
        printer.print_string(f" : {spell_types(op.operand_types)}" if op.operands else "")
    elif short and len(op.results) == 1 and len({*op.operand_types, op.result.type}) == 1:
        printer.print_string(f" : {op.result.type}")
    else:
        printer.print_string(" : ")
        printer.print_function_type(op.operand_types, op.result_types)
    for region in op.regions:
        printer.print_string(" ")
        printer.print_region(region)
