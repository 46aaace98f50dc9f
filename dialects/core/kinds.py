"""Kinds of property: how each maps to an attribute, and how it is spelled after a keyword."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from xdsl.dialects.builtin import ArrayAttr, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute
from xdsl.parser import AttrParser

from refc.dialects.core import types
from refc.dialects.core.attributes import DenseAttr, IntsAttr, NumberAttr

T = TypeVar("T")
A = TypeVar("A", bound=Attribute)

_LONGEST_INDEX_LIST = 2**16  # No property needs more integers, but a splat can claim any number.


@dataclass(frozen=True)
class Kind(Generic[T]):
    description: str
    decode: Callable[[Attribute], T | None]  # It gives None for an attribute of another kind.
    encode: Callable[[T], Attribute]
    # Without these two, a value is spelled as its attribute.
    read: Callable[[AttrParser], T] | None = None
    spell: Callable[[T], str] | None = None

    def value_from(self, parser: AttrParser) -> T:
        position = parser.pos
        value = self.read(parser) if self.read else self.decode(parser.parse_attribute())
        if value is None:
            parser.raise_error(f"expected {self.description}", position)
        return value

    def text_of(self, value: T) -> str:
        return self.spell(value) if self.spell else str(self.encode(value))


def attribute_kind(cls: type[A]) -> Kind[A]:
    """Returns the kind of a property whose value is the attribute itself."""
    return union_kind(f"a {cls.name}", cls)


def union_kind(description: str, classes: Any) -> Kind[Any]:
    """Returns the kind of a property whose value is an attribute of any of these classes."""
    return Kind(description, lambda a: a if isinstance(a, classes) else None, lambda a: a)


def _decode_int(attribute: Attribute) -> int | None:
    if isinstance(attribute, NumberAttr) and attribute.element.kind in "biu":
        return int(attribute.value)
    return None


def _decode_flag(attribute: Attribute) -> bool | None:
    if isinstance(attribute, UnitAttr):  # This is `{name}` without a value.
        return True
    return None if (value := _decode_int(attribute)) is None else bool(value)


def _decode_symbol(attribute: Attribute) -> str | None:
    """Reads `@module::@name` as its last part, since nested modules are merged when read."""
    if not isinstance(attribute, SymbolRefAttr):
        return None
    return (attribute.root_reference, *attribute.nested_references)[-1].data


def _decode_float(attribute: Attribute) -> float | None:
    if isinstance(attribute, NumberAttr) and attribute.element.is_float:
        return float(attribute.value)
    return None


def is_index_list(attribute: DenseAttr) -> bool:
    """Returns whether the attribute holds integers, and few enough to unpack into a tuple."""
    is_short = (attribute.type.count or 0) <= _LONGEST_INDEX_LIST
    return is_short and attribute.type.element.kind in "biu"


def _decode_ints(attribute: Attribute) -> tuple[int, ...] | None:
    if isinstance(attribute, IntsAttr):
        return attribute.values
    # Before 2024, StableHLO spelled these as dense tensors.
    if isinstance(attribute, DenseAttr) and attribute.type.rank <= 1 and is_index_list(attribute):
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
FLAG = Kind[bool]("true or false", _decode_flag, lambda value: NumberAttr.of(value, types.BOOL))
FLOAT = Kind[float]("a float", _decode_float, lambda value: NumberAttr.of(value, types.F64))
STRING = Kind[str]("a string", lambda a: a.data if isinstance(a, StringAttr) else None, StringAttr)
SYMBOL = Kind[str]("a symbol", _decode_symbol, SymbolRefAttr)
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
