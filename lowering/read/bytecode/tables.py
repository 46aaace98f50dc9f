"""This module reads the sections of a file, and the tables that its ops refer to by number."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum

from xdsl.dialects.builtin import BytesAttr, StringAttr
from xdsl.ir import Attribute, TypeAttribute

from refc.lowering.read.bytecode.cursor import Cursor, Damaged, item
from refc.lowering.read.context import ReadContext, unknown_class
from refc.lowering.read.limits import MAX_EXPANSION, MAX_NESTING
from refc.lowering.read.parser.legacy import parse_attribute

MAGIC = b"ML\xefR"

# A decoder reads an entry after its code. It returns None for a code that it does not know.
Decoder = Callable[[int, "Entry"], Attribute | None]


class Since(IntEnum):
    """Each member is the version of the format that brought that change."""

    DIALECT_VERSIONS = 1
    REGION_SECTIONS = 2
    USE_ORDERS = 3
    OPTIONAL_LOCATIONS = 4
    PROPERTIES = 5
    COMPACT_SEGMENTS = 6


class Section(IntEnum):
    STRINGS = 0
    DIALECTS = 1
    ENTRIES = 2
    ENTRY_SIZES = 3
    OPS = 4
    RESOURCES = 5
    RESOURCE_SIZES = 6
    PROPERTIES = 8


@dataclass
class Slot:
    """A slot holds an attribute or a type, which is decoded when it is first needed."""

    dialect: str
    is_type: bool
    is_text: bool
    span: Cursor
    value: Attribute | None = None
    size: int = 0  # This counts bytes, with all that the entry refers to written out.
    depth: int = 1


class Tables:
    def __init__(
        self, data: bytes, context: ReadContext, decoders: Mapping[tuple[str, bool], Decoder]
    ) -> None:
        """The keys of `decoders` are a dialect, and whether the entry is a type."""
        self.context, self._decoders = context, decoders
        self._most_bytes = len(data) + MAX_EXPANSION
        file = Cursor(data, len(MAGIC), len(data))
        self.version, self.producer = file.varint(), file.text()
        if self.version > max(Since):
            raise ValueError(f"its format has version {self.version}; refc reads 0 to {max(Since)}")
        self._sections: dict[int, Cursor] = {}
        while file.remaining:
            kind, contents = file.section()
            if self._sections.setdefault(kind, contents) is not contents:
                raise Damaged(f"it has section {kind} twice")
        self._read_strings(self.section(Section.STRINGS))
        self._read_dialects(self.section(Section.DIALECTS))
        self._read_slots(self.section(Section.ENTRY_SIZES), self.section(Section.ENTRIES))
        self.resources = self._read_resources() if Section.RESOURCES in self._sections else []
        self.properties: list[Cursor] = []
        if (properties := self._sections.get(Section.PROPERTIES)) and properties.remaining:
            self.properties = properties.several(lambda: properties.part(properties.varint()))

    def section(self, kind: Section) -> Cursor:
        if kind not in self._sections:
            raise Damaged(f"its section of {kind.name.lower().replace('_', ' ')} is missing")
        return self._sections[kind]

    def _read_strings(self, section: Cursor) -> None:
        sizes = reversed(section.several(section.varint))
        self.strings = [section.take(size)[:-1] for size in sizes]

    def name(self, index: int) -> str:
        return str(item(self.strings, index, "string"), errors="replace")

    def _read_dialects(self, section: Cursor) -> None:
        def dialect() -> str:
            if self.version < Since.DIALECT_VERSIONS:
                return self.name(section.varint())
            index, has_version = section.flagged()
            if has_version:
                section.section()
            return self.name(index)

        def op_name() -> tuple[str, bool]:
            has_flag = self.version >= Since.PROPERTIES
            index, is_registered = section.flagged() if has_flag else (section.varint(), True)
            return f"{prefix}.{self.name(index)}", is_registered

        self.dialects = section.several(dialect)
        if self.version >= Since.OPTIONAL_LOCATIONS:
            section.varint()  # This skips the number of names that follow.
        # Each name comes with whether the writer knew the op.
        self.op_names: list[tuple[str, bool]] = []
        while section.remaining:
            prefix = item(self.dialects, section.varint(), "dialect")
            self.op_names += section.several(op_name)

    def _read_slots(self, sizes: Cursor, entries: Cursor) -> None:
        attribute_count, type_count = sizes.varint(), sizes.varint()
        slots: list[Slot] = []
        while sizes.remaining:
            dialect = item(self.dialects, sizes.varint(), "dialect")
            for size, is_binary in sizes.several(sizes.flagged):
                is_type = len(slots) >= attribute_count
                slots.append(Slot(dialect, is_type, not is_binary, entries.part(size)))
        if len(slots) != attribute_count + type_count:
            raise Damaged("it miscounts its attributes and types")
        self.attributes, self.types = slots[:attribute_count], slots[attribute_count:]

    def _read_resources(self) -> list[tuple[str, Cursor]]:
        """Returns the dialects' resources by name, after skipping those of outside tools."""
        sizes, contents = self.section(Section.RESOURCE_SIZES), self.section(Section.RESOURCES)

        def resource() -> tuple[str, Cursor]:
            name, size, _kind = sizes.varint(), sizes.varint(), sizes.byte()
            return self.name(name), contents.part(size)

        def group() -> list[tuple[str, Cursor]]:
            sizes.varint()  # This skips the group's owner.
            return sizes.several(resource)

        sizes.several(group)
        found = []
        while sizes.remaining:
            found += group()
        return found

    def decode(self, slot: Slot, level: int = 0) -> Attribute:
        if slot.value is None and level < MAX_NESTING:
            entry = Entry(self, slot.span, level)
            slot.value = self._decode(slot, entry)
            slot.size, slot.depth = slot.span.remaining + entry.referred, entry.depth
        if slot.value is None or slot.depth > MAX_NESTING or slot.size > self._most_bytes:
            raise Damaged("an attribute or type holds itself, or is too deep or too large")
        if slot.is_type and not isinstance(slot.value, TypeAttribute):
            raise Damaged(f"{str(slot.value)[:60]} is not a type")
        return slot.value

    def _decode(self, slot: Slot, entry: Entry) -> Attribute:
        if slot.is_text:
            return entry.parsed(entry.text())
        decoder = self._decoders.get((slot.dialect, slot.is_type))
        if decoder and (value := decoder(entry.varint(), entry)) is not None:
            return value
        # An unknown attribute is harmless as a hint, and an op that needs it refuses it.
        name = f"{slot.dialect if slot.dialect.isidentifier() else 'dialect'}.unread"
        return unknown_class(name, slot.is_type)(name, slot.is_type, False, "")


class Entry(Cursor):
    """Reads bytes that refer to the tables."""

    def __init__(self, tables: Tables, span: Cursor, level: int = 0) -> None:
        super().__init__(span.data, span.position, span.end)
        self.tables, self._level = tables, level
        # These count the bytes that the entry refers to, and how deep those entries nest.
        self.referred, self.depth = 0, 1

    def _part(self, slot: Slot) -> Attribute:
        value = self.tables.decode(slot, self._level + 1)
        self.referred, self.depth = self.referred + slot.size, max(self.depth, slot.depth + 1)
        return value

    def attribute(self) -> Attribute:
        return self._part(item(self.tables.attributes, self.varint(), "attribute"))

    def optional_attribute(self) -> Attribute | None:
        index, is_present = self.flagged()
        return self._part(item(self.tables.attributes, index, "attribute")) if is_present else None

    def type(self) -> TypeAttribute:
        return self.type_at(self.varint())

    def type_at(self, index: int) -> TypeAttribute:
        type = self._part(item(self.tables.types, index, "type"))
        assert isinstance(type, TypeAttribute)
        return type

    def string(self) -> StringAttr | BytesAttr:
        raw = bytes(item(self.tables.strings, self.varint(), "string"))
        self.referred += len(raw)
        try:
            return StringAttr(raw.decode())
        except UnicodeError:
            return BytesAttr(raw)

    def name(self) -> str:
        """Reads an attribute that must be a string."""
        if not isinstance(attribute := self.attribute(), StringAttr):
            raise Damaged("a name is not a string")
        return attribute.data

    def parsed(self, text: str) -> Attribute:
        return parse_attribute(self.tables.context, text)
