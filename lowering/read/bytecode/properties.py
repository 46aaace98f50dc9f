"""This module reads an op's properties, which are stored by position."""

from contextlib import suppress

from xdsl.ir import Attribute

from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.types import I32
from refc.lowering.read.bytecode import vhlo
from refc.lowering.read.bytecode.cursor import Cursor, Damaged, item
from refc.lowering.read.bytecode.layouts import PropertyLayout, layouts_of
from refc.lowering.read.bytecode.tables import Since, Tables

_MOST_POSITION_BITS = 8


def read_properties(name: str, span: Cursor, tables: Tables, groups: int) -> dict[str, Attribute]:
    """Reads the properties of an op that has `groups` groups of operands."""
    for layout in [vhlo.layout_of(name)] if name.startswith("vhlo.") else layouts_of(name):
        with suppress(Damaged):
            indices, sizes = _read_as(layout, Cursor(span.data, span.position, span.end), tables)
            break
    else:
        raise ValueError(f"the properties of {name} have an unknown layout")
    slots = ((key, item(tables.attributes, index, "attribute")) for key, index in indices.items())
    found = {key: tables.decode(slot) for key, slot in slots}
    if SEGMENT_SIZES in sizes:
        given = sizes[SEGMENT_SIZES]
        found[SEGMENT_SIZES] = IntsAttr.of((given.get(i, 0) for i in range(groups)), I32)
    return found


def _read_as(
    layout: PropertyLayout, cursor: Cursor, tables: Tables
) -> tuple[dict[str, int], dict[str, dict[int, int]]]:
    """Returns the number of each attribute that is present, and the sizes of the segments."""
    are_compact = tables.version >= Since.COMPACT_SEGMENTS
    segments = [key for key, _ in layout if are_compact and key.endswith("SegmentSizes")]
    indices = {}
    for key, is_optional in layout:
        if key not in segments:
            index, is_present = cursor.flagged() if is_optional else (cursor.varint(), True)
            if is_present:
                indices[key] = index
    sizes = {key: _segment_sizes(cursor) for key in segments}
    cursor.finish("a set of properties")
    return indices, sizes


def _segment_sizes(cursor: Cursor) -> dict[int, int]:
    """Reads all sizes, or only those that are not 0, each with its position in its low bits."""
    count, is_sparse = cursor.flagged()
    if not (is_sparse and count):
        return dict(enumerate(cursor.repeat(count, cursor.varint)))
    if (bits := cursor.varint()) > _MOST_POSITION_BITS:
        raise Damaged("there are too many segments")
    return {pair % 2**bits: pair >> bits for pair in cursor.repeat(count, cursor.varint)}
