"""This module handles lists such as `[1, %n]`, whose numbers an op holds apart from the values."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from xdsl.parser import Parser, UnresolvedOperand

from refc.dialects.core.kinds import read_int
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import INDEX, Shape

T = TypeVar("T")
DYNAMIC = -(2**63)  # This marks the place of a value among the numbers.


def parse_mixed(
    parser: Parser, delimiter: Parser.Delimiter = Parser.Delimiter.SQUARE
) -> tuple[tuple[int, ...], list[Value]]:
    items = parser.parse_comma_separated_list(
        delimiter, lambda: parser.parse_optional_unresolved_operand() or read_int(parser)
    )
    values = [parser.resolve_operand(x, INDEX) for x in items if isinstance(x, UnresolvedOperand)]
    return tuple(x if isinstance(x, int) else DYNAMIC for x in items), list(values)


def parse_type_of(parser: Parser, operand: UnresolvedOperand) -> Value:
    """Returns `operand` with the type that comes next."""
    return parser.resolve_operand(operand, parser.parse_type())


def check_indices(op: Op, values: Sequence[Value], count: int, what: str) -> None:
    op.require([x.type for x in values] == [INDEX] * count, f"it has {count} indices as {what}")


def check_mixed(op: Op, numbers: Sequence[int], values: Sequence[Value], count: int) -> Shape:
    """Checks a list of `count` items, and returns them with None for each value."""
    op.require(len(numbers) == count, f"each of its lists has {count} items")
    check_indices(op, values, numbers.count(DYNAMIC), "the dynamic items of a list")
    return tuple(None if number == DYNAMIC else number for number in numbers)


def mixed(numbers: Sequence[int], values: Iterable[T]) -> list[int | T]:
    """Returns the items of a list, given what its values stand for."""
    dynamic = iter(values)
    return [next(dynamic) if number == DYNAMIC else number for number in numbers]
