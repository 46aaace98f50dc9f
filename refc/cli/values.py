"""Tensors on the command line: `2x2xf32=[1 2][3 4]`, or `@x.npy`."""

import math
import re
from io import BytesIO
from typing import Any

import numpy as np

from refc.elements import DTYPES, Array, describe
from refc.errors import ArgumentError

_VALUE = re.compile(r"\s*((?:[0-9]{1,18}x)*)(\w+)\s*(?:=(.*))?", re.DOTALL)
_WORD = re.compile(r"[^\s,\[\]]+")
_BOOLEANS = {"0": False, "1": True, "false": False, "true": True}
_MOST_PRINTED = 1024


def read_value(text: str) -> Array:
    """One element fills the tensor, and none fills it with zeros."""
    try:
        return _read_npy(text[1:]) if text.startswith("@") else _read_literal(text)
    except (ValueError, OverflowError, EOFError) as error:
        raise ArgumentError(f"in --input={text[:60]}: {error}") from None


def _read_npy(path: str) -> Array:
    with open(path, "rb") as file:
        return np.lib.format.read_array(file)


def _read_literal(text: str) -> Array:
    if not (match := _VALUE.fullmatch(text)):
        raise ValueError("expected a value such as '2x3xf32=1 2 3 4 5 6' or @x.npy")
    if match[2] not in DTYPES:
        raise ValueError(f"'{match[2]}' is not an element type; choose from {', '.join(DTYPES)}")
    shape, dtype = [int(size) for size in match[1].split("x")[:-1]], DTYPES[match[2]]
    words = _WORD.findall(match[3] or "0")
    if len(words) not in (1, math.prod(shape)):
        raise ValueError(f"the shape needs {math.prod(shape)} elements, but has {len(words)}")
    elements = np.array([_read_number(word, dtype) for word in words], dtype)
    return np.full(shape, elements[0]) if len(words) == 1 else elements.reshape(shape)


def _read_number(word: str, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "b" and word not in _BOOLEANS:
        raise ValueError(f"'{word}' is not 0, 1, false or true")
    if dtype.kind == "b":
        return _BOOLEANS[word]
    return int(word) if dtype.kind in "iu" else float(word)


def spell_value(array: Array) -> str:
    """`read_value` reads it back, unless it is so long that it ends with `...`."""
    shown = array.reshape(-1)[:_MOST_PRINTED]
    words = [str(int(x) if array.dtype.kind == "b" else x).removesuffix(".0") for x in shown]
    spans = [math.prod(array.shape[d:]) for d in range(1, array.ndim)]
    text = "".join(
        ("[" * sum(n % span == 0 for span in spans) or " " * (n > 0))
        + word
        + "]" * sum((n + 1) % span == 0 for span in spans)
        for n, word in enumerate(words)
    )
    return f"{describe(array.shape, array.dtype)}={text}" + " ..." * (array.size > len(words))


def as_npy(array: Array) -> bytes:
    contents = BytesIO()
    np.save(contents, array)
    return contents.getvalue()
