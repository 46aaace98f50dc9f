"""Reads the text of numbers and of `dense<...>` in bulk, without the lexer.

Every function raises `ValueError` with a message fit for the user.
"""

import json
import re
from collections.abc import Sequence

import numpy as np

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.types import BOOL, ElementType, TensorType
from refc.elements import Array

_ITEM = re.compile(r"[^\s\[\],]+")
_INTEGER = re.compile(r"-?(0x[0-9a-fA-F]+|[0-9]+)")
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")


def read_numbers(words: Sequence[str], element: ElementType) -> Array:
    bits = f"u{element.bytes}"
    if not element.is_float:
        return np.array([_read_bits(word, element) for word in words], bits).view(element.dtype)
    # A hexadecimal float is its bit pattern.
    is_hex = np.array([not _DECIMAL.fullmatch(word) for word in words], bool)
    texts = np.array(words, object)
    values = np.empty(len(words), element.dtype)
    values.view(bits)[is_hex] = [_read_bits(word, element) for word in texts[is_hex]]
    with np.errstate(over="ignore"):
        values[~is_hex] = texts[~is_hex].astype(np.float64)
    return values


def _read_bits(word: str, element: ElementType) -> int:
    if element is BOOL and word in ("true", "false"):
        return int(word == "true")
    if not _INTEGER.fullmatch(word):
        raise ValueError(f"'{word[:40]}' is not a value of type {element}")
    value = int(word, 16 if "x" in word else 10)
    # Signless integers may be written as signed or as unsigned.
    least = -(2 ** (element.bits - 1)) if element.kind in "ib" else 0
    if not least <= value < 2**element.bits:
        raise ValueError(f"{word[:40]} does not fit in {element}")
    return value & ((1 << element.bits) - 1)


def read_dense(text: str, type: TensorType) -> DenseAttr:
    """`text` is what stands between the angle brackets."""
    if type.count is None:
        raise ValueError(f"a constant needs a static shape, not {type}")
    text = text.strip()
    if text.startswith('"'):
        return DenseAttr.packed(_read_hex(text, type.element, type.count), type)
    elements = read_numbers(_ITEM.findall(text), type.element)
    is_splat = elements.size == 1 and not text.startswith("[")
    if not (is_splat or elements.size == type.count == 0 or _shape(text) == type.shape):
        raise ValueError(f"the elements do not have the shape of {type}")
    return DenseAttr.packed(elements[: type.count], type)


def _shape(text: str) -> tuple[int, ...] | None:
    try:
        return tuple(np.shape(json.loads(_ITEM.sub("0", text))))
    except ValueError:  # ragged, or not a list
        return None


def _read_hex(text: str, element: ElementType, count: int) -> Array:
    if not (text.startswith('"0x') and text.endswith('"')):
        raise ValueError('expected hexadecimal bytes, as in "0x00FF"')
    raw = np.frombuffer(bytes.fromhex(text[3:-1]), np.uint8)
    if raw.size in (count * element.bytes, element.bytes) and element is not BOOL:
        return raw.view(element.dtype)[:count]
    # MLIR has stored booleans both a byte each and a bit each.
    if element is BOOL and (raw.size == count or raw.tolist() in ([0], [255])):
        return np.asarray(raw[:count] & 1, bool)
    if element is BOOL and raw.size == (count + 7) // 8:
        return np.unpackbits(raw, count=count, bitorder="little").astype(bool)
    raise ValueError(f"{raw.size} bytes are not {count} elements of type {element}")
