"""This module reads element types, numbers and `dense<...>` in bulk, without the lexer.

Every function raises `ValueError` with a message fit for the user.
"""

import json
import re
from collections.abc import Sequence

import numpy as np

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.quantized import Quantization, quantized_type
from refc.dialects.core.types import BOOL, ELEMENTS, INDEX, ElementType, TensorType
from refc.elements import Array, rounded
from refc.lowering.read.parser import blobs

_ITEM = re.compile(r"\([^()]*\)|[^\s\[\],]+")
_PAIR = re.compile(r"\(\s*([^\s,]+)\s*,\s*([^\s,]+)\s*\)")
_INTEGER = re.compile(r"-?(0x[0-9a-fA-F]{1,40}|[0-9]{1,40})")
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_ELEMENT = re.compile(r"complex\s*<\s*(\w+)\s*>|!?[\w.]*")
_QUANTIZED = re.compile(
    r"""!quant\.uniform \s*<\s* (?P<storage>\w+)
    \s* (?: < (?P<least>[^:<>]*) : (?P<greatest>[^:<>]*) > \s*)?
    : \s* (?P<expressed>\w+) \s* (?: : (?P<dimension>[^,<>]*) )?
    , (?: \s*\{ (?P<several>[^{}<>]*) \}\s* | (?P<one>[^{}<>]*) ) >""",
    re.VERBOSE,
)


def read_element(text: str, start: int = 0) -> tuple[ElementType, int]:
    """Returns the element type that begins at `start`, and the position after it."""
    if match := _QUANTIZED.match(text, start):
        return quantized_type(_read_quantization(match)), match.end()
    match = _ELEMENT.match(text, start)
    assert match
    if match[0] == "!quant.uniform":
        raise ValueError("expected a quantized type such as !quant.uniform<i8:f32, 0.5:-3>")
    return _named(f"complex<{match[1]}>" if match[1] else match[0]), match.end()


def _named(name: str) -> ElementType:
    signless = name[1:] if re.fullmatch(r"si[0-9]+", name) and name != "si1" else name
    if signless not in ELEMENTS:
        raise ValueError(f"the type {name[:40]} is not supported" if name else "expected a type")
    return ELEMENTS[signless]


def _read_quantization(match: re.Match[str]) -> Quantization:
    def integer(word: str) -> int:
        return int(read_numbers([word.strip()], ELEMENTS["i64"])[0])

    storage = _named(re.sub("^u(?=[0-9])", "ui", match["storage"]))
    if not storage.is_integer or storage is INDEX or storage.bits > 32:
        raise ValueError(f"a quantized type is stored in an integer of 2 to 32 bits, not {storage}")
    least, greatest = storage.limits
    if match["least"] is not None:
        least, greatest = integer(match["least"]), integer(match["greatest"])
    listed = match["several"] or match["one"] or ""
    parameters = [item.partition(":") for item in listed.split(",")]
    scales = read_numbers([scale.strip() for scale, _, _ in parameters], ELEMENTS["f64"])
    return Quantization(
        storage,
        least,
        greatest,
        _named(match["expressed"]),
        None if match["dimension"] is None else integer(match["dimension"]),
        tuple(scales.tolist()),
        tuple(integer(point) if colon else 0 for _, colon, point in parameters),
    )


def read_numbers(words: Sequence[str], element: ElementType) -> Array:
    if element.is_complex:
        parts = [part for word in words for part in _split_pair(word, element)]
        return read_numbers(parts, element.part).view(element.dtype)
    bits = f"u{element.bytes}"
    if not element.is_float:
        return np.array([_read_bits(word, element) for word in words], bits).view(element.dtype)
    # A hexadecimal float is its bit pattern. A decimal one is an f64 first, as in MLIR.
    is_hex = np.array([not _DECIMAL.fullmatch(word) for word in words], bool)
    texts = np.array(words, object)
    values = np.empty(len(words), element.dtype)
    values.view(bits)[is_hex] = [_read_bits(word, element) for word in texts[is_hex]]
    values[~is_hex] = rounded(texts[~is_hex].astype(np.float64), element.dtype)
    return values


def _split_pair(word: str, element: ElementType) -> tuple[str, str]:
    if not (match := _PAIR.fullmatch(word)):
        raise ValueError(f"'{word[:40]}' is not a value of type {element}, such as (1.0, 2.0)")
    return match[1], match[2]


def _read_bits(word: str, element: ElementType) -> int:
    if element is BOOL and word in ("true", "false"):
        return int(word == "true")
    if not _INTEGER.fullmatch(word):
        raise ValueError(f"'{word[:40]}' is not a value of type {element}")
    value = int(word, 16 if "x" in word else 10)
    # Signless integers may be written as signed or as unsigned.
    least = -(2 ** (element.bits - 1)) if element.kind in "ibq" else 0
    if not least <= value < 2**element.bits:
        raise ValueError(f"{word[:40]} does not fit in {element}")
    return value & ((1 << element.bits) - 1)


def read_dense(text: str, type: TensorType) -> DenseAttr:
    """Reads the `text` that stands between the angle brackets of `dense<...>`."""
    text = text.strip()
    if text.startswith('"'):
        if not (text.startswith('"0x') and text.endswith('"')):
            raise ValueError('expected hexadecimal bytes, as in "0x00FF"')
        return read_bytes(blobs.decode(text[3:-1]), type)
    count = _count(type)
    elements = read_numbers(_ITEM.findall(text), type.element)
    is_splat = elements.size == 1 and not text.startswith("[")
    if not (is_splat or elements.size == count == 0 or _shape(text) == type.shape):
        raise ValueError(f"the elements do not have the shape of {type}")
    return DenseAttr.packed(elements[:count], type)


def read_resource(key: str, digits: str, type: TensorType) -> DenseAttr:
    """Reads a resource from its hexadecimal digits."""
    try:
        contents = blobs.decode(digits)
    except ValueError as error:
        raise ValueError(f"dense_resource<{key}> is damaged: {error}") from None
    return read_named_bytes(key, contents, type)


def read_named_bytes(key: str, contents: bytes | memoryview, type: TensorType) -> DenseAttr:
    """Reads a resource from its bytes. These hold every element, even if all are equal."""
    size = _count(type) * type.element.bytes
    is_bits = type.element is BOOL and len(contents) == (size + 7) // 8
    if len(contents) != size and not is_bits:
        fault = "is truncated" if len(contents) < size else "is too long"
        cause = f"it has {len(contents)} bytes, but {type} takes {size}"
        raise ValueError(f"dense_resource<{key}> {fault}: {cause}")
    return read_bytes(contents, type).named(key)


def _shape(text: str) -> tuple[int, ...] | None:
    try:
        return tuple(np.shape(json.loads(_ITEM.sub("0", text))))
    except ValueError:  # The text is ragged, or is not a list.
        return None


def _count(type: TensorType) -> int:
    if type.count is None:
        raise ValueError(f"a constant needs a static shape, not {type}")
    return type.count


def read_bytes(contents: bytes | memoryview, type: TensorType) -> DenseAttr:
    """Reads MLIR's raw buffer, which holds all the elements or the one that they all equal."""
    raw = np.frombuffer(contents, np.uint8)
    return DenseAttr.packed(_elements_in(raw, type.element, _count(type)), type)


def _elements_in(raw: Array, element: ElementType, count: int) -> Array:
    if raw.size in (count * element.bytes, element.bytes) and element is not BOOL:
        unpadded = raw & (2**element.bits - 1) if element.bits < 8 else raw
        return unpadded.view(element.dtype)[:count]
    # MLIR has stored booleans both a byte each and a bit each.
    if element is BOOL and (raw.size == count or raw.tolist() in ([0], [255])):
        return np.asarray(raw[:count] & 1, bool)
    if element is BOOL and raw.size == (count + 7) // 8:
        return np.unpackbits(raw, count=count, bitorder="little").astype(bool)
    raise ValueError(f"{raw.size} bytes are not {count} elements of type {element}")


def read_i48(digits: str, type: TensorType) -> DenseAttr:
    """Reads TOSA's i48 elements, of 6 bytes each, as i64."""
    if len(digits) % 12:
        raise ValueError("an i48 takes 6 bytes")
    rows = np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(-1, 6)
    numbers = np.pad(rows, ((0, 0), (2, 0))).view("<i8") >> 16
    return read_bytes(numbers.tobytes(), type)
