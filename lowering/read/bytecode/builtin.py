"""This module decodes the builtin dialect's attributes, types and locations, by their codes."""

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute

from refc.dialects.core.attributes import DenseAttr, IntsAttr, NumberAttr
from refc.dialects.core.shaped import checked_tensor_type
from refc.dialects.core.types import BOOL, ElementType, Shape, TensorType
from refc.lowering.read.bytecode.cursor import Damaged, item
from refc.lowering.read.bytecode.tables import Entry, Tables
from refc.lowering.read.limits import MAX_NESTING
from refc.lowering.read.parser.literals import read_bytes, read_element, read_named_bytes

_FLOATS = {
    **dict(enumerate(("bf16", "f16", "f32", "f64", "f80", "f128"), 3)),
    **dict(enumerate(("tf32", "f8E5M2", "f8E4M3", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ"), 21)),
    **dict(enumerate(("f8E4M3B11FNUZ", "f8E3M4", "f4E2M1FN", "f6E2M3FN", "f6E3M2FN"), 27)),
    32: "f8E8M0FNU",
}
_FUSED, _FUSED_WITH_METADATA, _CALL_SITE, _NAMED, _POSITION, _RANGE = 12, 13, 10, 14, 11, 22


def decode_type(code: int, entry: Entry) -> Attribute | None:
    match code:
        case 0:
            bits, signedness = divmod(entry.varint(), 4)
            return element_named(item(("i", "si", "ui"), signedness, "signedness") + str(bits))
        case 1:
            return element_named("index")
        case 2:
            return function_type(entry)
        case 9:
            return complex_type(entry)
        case 12:
            return builtin.NoneType()
        case 13 | 19:  # A vector type serves only to list numbers.
            return tensor_type(entry)
        case 14:
            return tensor_type(entry, entry.attribute())
        case 15:
            return tuple_type(entry)
        case 18:
            return builtin.UnrankedTensorType(entry.type())
    return element_named(_FLOATS[code]) if code in _FLOATS else None


def decode_attribute(code: int, entry: Entry) -> Attribute | None:
    match code:
        case 0:
            return builtin.ArrayAttr(entry.several(entry.attribute))
        case 1:
            return dictionary(entry)
        case 2 | 3:
            return entry.string()
        case 4:
            return builtin.SymbolRefAttr(entry.name())
        case 5:
            return builtin.SymbolRefAttr(entry.name(), entry.several(lambda: _symbol_name(entry)))
        case 6:
            return entry.type()
        case 7:
            return builtin.UnitAttr()
        case 8 | 9:
            return number(entry)
        case 16:
            return _resource(entry)
        case 17:
            return _array(entry)
        case 18:
            return dense(entry)
    return None


def element_named(name: str) -> Attribute:
    # Only the algorithm of a dot product names tf32.
    return builtin.tf32 if name == "tf32" else read_element(name)[0]


def element(entry: Entry) -> ElementType:
    if not isinstance(type := entry.type(), ElementType):
        raise ValueError(f"{str(type)[:60]} is not a supported element type")
    return type


def complex_type(entry: Entry) -> Attribute:
    return element_named(f"complex<{element(entry)}>")


def function_type(entry: Entry) -> builtin.FunctionType:
    return builtin.FunctionType.from_lists(entry.several(entry.type), entry.several(entry.type))


def tuple_type(entry: Entry) -> builtin.TupleType:
    return builtin.TupleType(builtin.ArrayAttr(entry.several(entry.type)))


def sizes(entry: Entry) -> Shape:
    """Reads a shape. A dynamic size was -1 until late 2022, and has been the least i64 since."""
    return tuple(None if size in (-1, -(2**63)) else size for size in entry.ints())


def tensor_type(entry: Entry, encoding: Attribute | None = None) -> TensorType:
    return checked_tensor_type(sizes(entry), entry.type(), encoding)


def dictionary(entry: Entry) -> builtin.DictionaryAttr:
    return builtin.DictionaryAttr(dict(entry.several(lambda: (entry.name(), entry.attribute()))))


def number(entry: Entry) -> NumberAttr:
    type = element(entry)
    if type.kind not in "biuf":
        raise Damaged(f"a number has type {type}")
    bits = (entry.byte() if type.bits <= 8 else entry.signed()) % 2**type.bits
    return NumberAttr((bits.to_bytes(type.bytes, "little"), type))


def double(entry: Entry) -> float:
    return float(np.int64(entry.signed()).view(np.float64))


def dense(entry: Entry) -> DenseAttr:
    type = _constant_type(entry)
    return read_bytes(entry.blob(), type)


def _constant_type(entry: Entry) -> TensorType:
    if not isinstance(type := entry.type(), TensorType):
        raise ValueError(f"a dense attribute needs a tensor type, not {str(type)[:60]}")
    return type


def _resource(entry: Entry) -> DenseAttr:
    type = _constant_type(entry)
    key, span = item(entry.tables.resources, entry.varint(), "resource")
    blob = Entry(entry.tables, span)
    if not blob.remaining:
        raise ValueError(f"the elements of dense_resource<{key}> were left out when it was written")
    alignment, size = blob.varint(), blob.varint()
    blob.align(alignment)
    return read_named_bytes(key, blob.take(size), type)


def _array(entry: Entry) -> Attribute:
    type, count, raw = element(entry), entry.varint(), entry.blob()
    if len(raw) != count * type.bytes:
        raise Damaged(f"{len(raw)} bytes are not {count} elements of type {type}")
    if type.is_integer or type is BOOL:
        return IntsAttr.of(map(int, np.frombuffer(raw, type.dtype)), type)
    return read_bytes(raw, checked_tensor_type([count], type))


def _symbol_name(entry: Entry) -> builtin.StringAttr:
    if not isinstance(symbol := entry.attribute(), builtin.SymbolRefAttr):
        raise Damaged("a part of a symbol is not a symbol")
    return symbol.root_reference


class Locations:
    """Reads locations. As in text, a location stands for the first file position in it."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._known: dict[int, builtin.FileLineColLoc | None] = {}

    def position(self, index: int, level: int = 0) -> builtin.FileLineColLoc | None:
        if index not in self._known and level < MAX_NESTING:
            self._known[index] = None  # This ends the recursion if the location holds itself.
            self._known[index] = self._read(index, level)
        return self._known.get(index)

    def _read(self, index: int, level: int) -> builtin.FileLineColLoc | None:
        slot = item(self._tables.attributes, index, "location")
        if slot.is_text or slot.dialect != "builtin":
            return None
        entry = Entry(self._tables, slot.span)
        code, parts = entry.varint(), []
        if code in (_POSITION, _RANGE):
            file = builtin.StringAttr(entry.name())
            numbers = entry.repeat(2 if code == _POSITION else entry.varint(), entry.varint)
            line, column, *_ = (*numbers, 0, 0)
            return builtin.FileLineColLoc(file, builtin.IntAttr(line), builtin.IntAttr(column))
        if code in (_FUSED, _FUSED_WITH_METADATA):
            parts = entry.several(entry.varint)
        elif code in (_CALL_SITE, _NAMED):
            parts = entry.repeat(2, entry.varint)[code == _NAMED :]
        return next(filter(None, (self.position(part, level + 1) for part in parts)), None)
