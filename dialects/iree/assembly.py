"""This module parses and prints IREE's ops from a description of their syntax.

    class Splat(Formatted):
        form = "$value : type(results) dims($sizes) attributes"

| In a `form` | Stands for |
| --- | --- |
| `$x` | The operands or the property of the field `x` |
| `type($x)`, `type(results)` | Their types. Other operands have the types that they were given. |
| `dims($x)` | The `{%a, %b}` that follows a dynamic type |
| `mixed($x)` | A list such as `[1, %n]`, whose numbers are in the property `static_x` |
| `flag($x)` | The word `x`, if that property is set |
| `(? ... ?)` | A part that is there if its first field is |
| `attr-dict`, `attributes` | The other attributes, without or with that keyword |
| `other($x)` | What the op's own `read_other` parses, and its `spell_other` prints |
| Any other word | Itself |
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.op import Op, Operand, Property, Value
from refc.dialects.core.types import I32, INDEX
from refc.dialects.upstream.mixed_lists import mixed, parse_mixed

_DIMS = re.compile(r"\{\s*%")
_FIELD = re.compile(r"(?:(\w+)\()?(\$\w+|results)\)?")
_OPENING, _CLOSING, _SPACED = "([{<", ",)]}>", ("=", ",", ":", "->")

# A piece of printed text is a string, a value, or a list of pieces with commas between them.
Piece = str | int | Attribute | Value | Sequence["Piece"]


def write(printer: Printer, *pieces: Piece) -> None:
    for piece in pieces:
        if isinstance(piece, Value):
            printer.print_ssa_value(piece)
        elif isinstance(piece, list | tuple):
            printer.print_list(piece, lambda item: write(printer, item))
        else:
            printer.print_string(str(piece))


def dims(values: Sequence[Value]) -> list[Piece]:
    """Returns the pieces of `{%a, %b}`, or none if there are no values."""
    return ["{", values, "}"] if values else []


def parse_dims(parser: Parser) -> list[Value]:
    """Parses the `{%a, %b}` that IREE writes after a dynamic type, if it comes next."""
    if not _DIMS.match(parser.lexer.input.content, parser.pos):
        return []
    with parser.in_braces():
        return [parser.resolve_operand(x, INDEX) for x in syntax.parse_operands(parser)]


def resolve(parser: Parser, operand: UnresolvedOperand) -> Value:
    """Resolves an operand whose type is not written. One that is not defined yet is an index."""
    known = parser.ssa_values.get(operand.operand_name, ())
    is_known = operand.index < len(known)
    return parser.resolve_operand(operand, known[operand.index].type if is_known else INDEX)


def with_groups(
    cls: type[Op], groups: Sequence[Sequence[Value]], attributes: dict[str, Attribute]
) -> list[Value]:
    """Returns the operands of all groups, and notes among `attributes` how they divide."""
    if cls.has_segments():
        attributes[SEGMENT_SIZES] = IntsAttr.of(map(len, groups), I32)
    return [value for group in groups for value in group]


class _Word(NamedTuple):
    role: str  # This is `literal`, `field`, `type`, `dims`, `mixed` or an op's own.
    text: str


@cache
def _parts(form: str) -> list[tuple[bool, list[_Word]]]:
    """Returns the runs of words in a form, each with whether it is optional."""

    def word(text: str) -> _Word:
        match = _FIELD.fullmatch(text)
        return _Word(match[1] or "field", match[2].lstrip("$")) if match else _Word("literal", text)

    runs = enumerate(re.split(r"\(\?|\?\)", form))
    return [(n % 2 == 1, list(map(word, run.split()))) for n, run in runs]


class Formatted(Op):
    form: ClassVar[str]

    @classmethod
    def implied_results(cls, fields: Mapping[str, Any]) -> Iterable[Attribute]:
        """Returns the result types where the syntax leaves them out.

        `fields` has the values of each group of operands, and the attribute of each property.
        """
        return ()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        reader = Reader(cls, parser)
        for is_optional, words in _parts(cls.form):
            if not is_optional or reader.is_next(words[0]):
                for word in words:
                    reader.read(word)
        groups = {field.name: reader.values(field.name) for field in cls.operand_fields}
        operands = with_groups(cls, list(groups.values()), reader.attributes)
        types = reader.results or list(cls.implied_results(groups | reader.attributes))
        return syntax.assemble(cls, operands, types, reader.attributes)

    def print(self, printer: Printer) -> None:
        shown, last = self.shown_attributes(), ""
        for is_optional, words in _parts(self.form):
            if is_optional and not self._pieces(next(x for x in words if x.role != "literal")):
                continue
            for word in words:
                if word.text in ("attr-dict", "attributes"):
                    syntax.print_attributes(self, printer, shown, word.text == "attributes")
                elif pieces := self._pieces(word):
                    first = pieces[0] if isinstance(pieces[0], str) else "%"
                    is_glued = first in _CLOSING or (first in _OPENING and last not in _SPACED)
                    is_glued |= bool(last) and last in _OPENING
                    write(printer, "" if is_glued else " ", *pieces)
                    last = word.text if word.role == "literal" else ""

    def shown_attributes(self) -> list[str]:
        """Returns the keys of the attributes that have a place of their own in the syntax."""
        words = (word for _, run in _parts(self.form) for word in run)
        return [self._key(word) for word in words if word.role != "literal"]

    @classmethod
    def _key(cls, word: _Word) -> str:
        """Returns the name in the IR of the property that a word stands for."""
        if word.role == "mixed":
            return f"static_{word.text}"
        return next((f.key for f in cls.property_fields if f.name == word.text), "")

    @staticmethod
    def read_flag(reader: "Reader", name: str) -> None:
        if reader.parser.parse_optional_keyword(name):
            reader.attributes[name] = UnitAttr()

    def spell_flag(self, name: str) -> list[Piece]:
        return [name] if getattr(self, name) else []

    def _pieces(self, word: _Word) -> list[Piece]:
        role, name = word
        if role == "literal":
            return [name]
        if spell_own := getattr(self, f"spell_{role}", None):
            return list(spell_own(name))
        if name == "results":
            return [self.result_types]
        if role == "mixed":
            return ["[", mixed(getattr(self, self._key(word)), self.group(name)), "]"]
        if key := self._key(word):
            spell = _field(type(self), name).kind.spell
            if key not in self.properties:
                return []
            return [spell(getattr(self, name)) if spell else self.properties[key]]
        values = self.group(name)
        if role == "dims" or not values:
            return dims(values)
        return [[value.type for value in values] if role == "type" else values]


def _field(cls: type[Op], name: str) -> Any:
    return next(f for f in (*cls.operand_fields, *cls.property_fields) if f.name == name)


class Reader:
    """Holds what has been parsed of one op."""

    def __init__(self, cls: type[Formatted], parser: Parser) -> None:
        self.cls, self.parser = cls, parser
        self.attributes: dict[str, Attribute] = {}
        self.results: list[Attribute] = []
        self._unresolved: dict[str, list[UnresolvedOperand]] = {}
        self.resolved: dict[str, Sequence[Value]] = {}

    def values(self, name: str) -> Sequence[Value]:
        if name in self.resolved:
            return self.resolved[name]
        return [resolve(self.parser, operand) for operand in self._unresolved.get(name, ())]

    def give_types(self, name: str, types: Sequence[Attribute]) -> None:
        operands = self._unresolved[name]
        self.resolved[name] = self.parser.resolve_operands(operands, types, self.parser.pos)

    def is_next(self, word: _Word) -> bool:
        """An optional part starts with a literal, an operand or a string."""
        token = self.parser._current_token.text
        if word.role == "literal":
            return token == word.text
        return token.startswith('"' if self.cls._key(word) else "%")

    def read(self, word: _Word) -> None:
        (role, name), parser = word, self.parser
        if name in ("attr-dict", "attributes"):
            self.attributes |= syntax.parse_properties(parser)
            parser.parse_optional_keyword("attributes")
            self.attributes |= parser.parse_optional_attr_dict()
        elif role == "literal":
            parser.parse_characters(name)
        elif read_own := getattr(self.cls, f"read_{role}", None):
            read_own(self, name)
        elif name == "results":
            self.results = syntax.parse_types(parser)
        elif role == "type":
            self.give_types(name, syntax.parse_types(parser))
        elif role == "dims":
            self.resolved[name] = parse_dims(parser)
        elif role == "mixed":
            numbers, self.resolved[name] = parse_mixed(parser)
            self.attributes[self.cls._key(word)] = IntsAttr.of(numbers)
        elif isinstance(field := _field(self.cls, name), Property):
            read = field.kind.read
            found = field.kind.encode(read(parser)) if read else parser.parse_attribute()
            self.attributes[field.key] = found
        elif isinstance(field, Operand):
            self._unresolved[name] = [parser.parse_unresolved_operand()]
        else:
            self._unresolved[name] = syntax.parse_operands(parser)
