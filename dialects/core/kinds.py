"""Kinds of property: how each maps to an attribute, and how it is spelled after a keyword."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from xdsl.dialects.builtin import ArrayAttr, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute
from xdsl.parser import AttrParser

from refc.dialects.core import types
from refc.dialects.core.attributes import DenseAttr, IntsAttr, NumberAttr

T = TypeVar("T")
A = TypeVar("A", bound=Attribute)


@dataclass(frozen=True)
class Kind(Generic[T]):
    description: str
    decode: Callable[[Attribute], T | None]  # None if the attribute is of another kind
    encode: Callable[[T], Attribute]
    read: Callable[[AttrParser], T] | None = None  # by default, a value is spelled as its attribute
    spell: Callable[[T], str] | None = None


def attribute_kind(cls: type[A]) -> Kind[A]:
    """A property whose value is the attribute itself."""
    return Kind(f"a {cls.name}", lambda a: a if isinstance(a, cls) else None, lambda a: a)


def _decode_int(attribute: Attribute) -> int | None:
    if isinstance(attribute, NumberAttr) and not attribute.element.is_float:
        return int(attribute.value)
    return None


def _decode_ints(attribute: Attribute) -> tuple[int, ...] | None:
    if isinstance(attribute, IntsAttr):
        return attribute.values
    # Before 2024, StableHLO spelled these as dense tensors.
    if isinstance(attribute, DenseAttr) and not attribute.type.element.is_float:
        return tuple(map(int, attribute.array.flat))
    return None


def read_int(parser: AttrParser) -> int:
    value = parser.parse_integer(allow_boolean=False)
    if not -(2**63) <= value < 2**63:
        parser.raise_error(f"{value} does not fit in i64")
    return value


def read_list(parser: AttrParser, read_item: Callable[[AttrParser], T]) -> tuple[T, ...]:
    items = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: read_item(parser))
    return tuple(items)


def read_ints(parser: AttrParser) -> tuple[int, ...]:
    return read_list(parser, read_int)


def spell_ints(values: tuple[int, ...]) -> str:
    return str(list(values))


INT = Kind[int]("an integer", _decode_int, NumberAttr.of, read_int, str)
INTS = Kind[tuple[int, ...]]("an integer array", _decode_ints, IntsAttr.of, read_ints, spell_ints)
FLAG = Kind[bool](
    "true or false",
    lambda a: None if (value := _decode_int(a)) is None else bool(value),
    lambda value: NumberAttr.of(value, types.BOOL),
)
STRING = Kind[str]("a string", lambda a: a.data if isinstance(a, StringAttr) else None, StringAttr)
SYMBOL = Kind[str](
    "a symbol",
    lambda a: a.root_reference.data if isinstance(a, SymbolRefAttr) else None,
    SymbolRefAttr,
)
DENSE = attribute_kind(DenseAttr)


def list_kind(item: Kind[T]) -> Kind[tuple[T, ...]]:
    def decode(attribute: Attribute) -> tuple[T, ...] | None:
        if not isinstance(attribute, ArrayAttr):
            return None
        values = tuple(value for a in attribute.data if (value := item.decode(a)) is not None)
        return values if len(values) == len(attribute.data) else None

    read, spell = item.read, item.spell
    return Kind(
        f"a list, each item {item.description}",
        decode,
        lambda values: ArrayAttr(map(item.encode, values)),
        (lambda parser: read_list(parser, read)) if read else None,
        (lambda values: "[" + ", ".join(map(spell, values)) + "]") if spell else None,
    )
