"""Rewrites properties from the spellings that MHLO and StableHLO once had into today's.

Exporters of every age are in use, and VHLO still stores records as dictionaries. After this pass
each kind of property has one form, so no op has to know the others:

    dimensions = dense<[1]> : tensor<1xi64>         dimensions = array<i64: 1>
    comparison_direction = "LT"               ->    #stablehlo<comparison_direction LT>
    dimension_numbers = {offset_dims = ...}         #stablehlo.gather<offset_dims = ...>
"""

from contextlib import suppress
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Data, SpacedOpaqueSyntaxAttribute, TypeAttribute
from xdsl.utils.exceptions import ParseError

from refc.dialects.core.attributes import DenseAttr, IntsAttr, NumberAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.kinds import INT, INTS, Kind
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import I32
from refc.dialects.stablehlo.attributes import CONV
from refc.lowering.read.parser.builtin import BuiltinParser

_RNG_ALGORITHMS = {0: "DEFAULT", 1: "THREE_FRY", 2: "PHILOX"}


def upgrade_attributes(module: ModuleOp) -> None:
    """Rewrites each property that has an older spelling in today's."""
    for op in walk(module):
        _upgrade_segment_sizes(op)
        for field in op.property_fields:
            if (attribute := op.properties.get(field.key)) is not None:
                op.properties[field.key] = _upgraded(attribute, field.kind, field.key)


def _upgrade_segment_sizes(op: Op) -> None:
    """MLIR once wrote `operand_segment_sizes = dense<[1, 2]> : vector<2xi32>`."""
    for holder in (op.attributes, op.properties):
        if "operand_segment_sizes" in holder:
            sizes = INTS.decode(holder.pop("operand_segment_sizes")) or ()
            op.properties[SEGMENT_SIZES] = IntsAttr.of(sizes, I32)


def _upgraded(attribute: Attribute, kind: Kind[Any], key: str) -> Attribute:
    """Arrays were dense tensors, enumerations were strings, and records were dictionaries."""
    if (value := kind.decode(attribute)) is not None:
        is_dense_list = isinstance(attribute, DenseAttr) and isinstance(value, tuple)
        return kind.encode(value) if is_dense_list else attribute
    if key == "rng_algorithm" and (number := INT.decode(attribute)) is not None:
        attribute = StringAttr(_RNG_ALGORITHMS.get(number, ""))
    if kind.read:
        with suppress(ParseError, ValueError):
            text = _as_keyword_value(attribute)
            parser = BuiltinParser(Context(), f"raw {text[1:-1]}" if kind is CONV else text, "")
            value = kind.read(parser)
            parser.parse_characters("")
            return kind.encode(value)
    return attribute


def _as_keyword_value(attribute: Attribute) -> str:
    """Returns the text that today's pretty syntax would have after `keyword =`."""
    if isinstance(attribute, DictionaryAttr) and all(map(str.isidentifier, attribute.data)):
        entries = (f"{key} = {_as_keyword_value(value)}" for key, value in attribute.data.items())
        return f"<{', '.join(entries)}>"
    if isinstance(attribute, ArrayAttr):
        return f"[{', '.join(map(_as_keyword_value, attribute.data))}]"
    if isinstance(attribute, StringAttr | SpacedOpaqueSyntaxAttribute):
        word = attribute.data if isinstance(attribute, Data) else None
        if isinstance(word, str) and word.isidentifier():
            return word
    if isinstance(attribute, NumberAttr):
        return str(attribute).partition(" : ")[0]
    if isinstance(attribute, TypeAttribute):
        return str(attribute)
    if (values := INTS.decode(attribute)) is not None:
        return str(list(values))
    raise ValueError("it has no such form")
