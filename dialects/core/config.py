"""The settings of a host call: attributes in the IR, and plain Python values for its target."""

import json
import math
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute

from refc.dialects.core.attributes import DenseAttr, IntsAttr, NumberAttr
from refc.dialects.core.kinds import Kind
from refc.dialects.core.types import BOOL, ElementType
from refc.elements import Array

Config = dict[str, Any]

_LARGEST_SPLAT = 2**24  # A splat becomes a list, so this bounds the memory that it can claim.


def plain(attribute: Attribute) -> Any:
    """Converts an attribute to a value that JSON can hold, or raises `ValueError`.

    An attribute with no counterpart in Python becomes its text.
    """
    match attribute:
        case NumberAttr() if not attribute.element.is_complex:
            return _numbers(attribute.value, attribute.element)
        case DenseAttr() if not attribute.type.element.is_complex:
            listed = math.prod(size or 1 for size in attribute.type.shape)
            if listed > max(attribute.elements.size, _LARGEST_SPLAT):
                raise ValueError(f"a splat of {attribute.type} is too large to write out")
            return _numbers(attribute.array, attribute.type.element)
        case IntsAttr():
            return list(attribute.values)
        case StringAttr():
            return attribute.data
        case SymbolRefAttr():
            return attribute.root_reference.data
        case UnitAttr():
            return True
        case ArrayAttr():
            return [plain(item) for item in attribute.data]
        case DictionaryAttr():
            return {key: plain(item) for key, item in attribute.data.items()}
    return str(attribute)


def _numbers(values: Array, element: ElementType) -> Any:
    if element.is_float:
        return values.astype(float).tolist()
    return (values if element is BOOL or element.bits == 64 else values.astype(int)).tolist()


def _decode(attribute: Attribute) -> Config | None:
    try:
        config = json.loads(attribute.data) if isinstance(attribute, StringAttr) else None
    except (ValueError, RecursionError):
        return None
    return config if isinstance(config, dict) else None


CONFIG = Kind[Config]("a JSON object", _decode, lambda config: StringAttr(json.dumps(config)))
