"""Tensors on the command line: `2x2xf32=[1 2][3 4]`, or `@x.npy`."""

import math
import re
from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from refc.elements import DTYPES, NAMES, Array, describe, info_of, kind_of, rounded
from refc.errors import ArgumentError

_VALUE = re.compile(r"\s*((?:[0-9]{1,18}x)*)([\w<>]+)\s*(?:=(.*))?", re.DOTALL)
_WORD = re.compile(r"\([^()]*\)|[^\s,\[\]]+")
_BOOLEANS = {"0": False, "1": True, "false": False, "true": True}
_MOST_PRINTED = 1024


def read_value(text: str) -> Array:
    """One element fills the tensor, and none fills it with zeros."""
    try:
        return _read_npy(text[1:]) if text.startswith("@") else _read_literal(text)
    except (ValueError, OverflowError, EOFError) as error:
        raise ArgumentError(f"in --input={text[:60]}: {error}") from None


def _read_npy(path: str) -> Array:
    contents = Path(path).read_bytes()  # whole, since NumPy cannot read from a pipe
    if b"'<f1'" in contents[:32]:  # NumPy writes this for f8E5M2, but cannot read it
        contents = contents.replace(b"'<f1'", b"'|V1'", 1)
    try:
        return np.lib.format.read_array(BytesIO(contents))
    except (SyntaxError, TokenError, TypeError):  # NumPy parses the header as Python
        raise ValueError("the header of this .npy file is damaged") from None


def _read_literal(text: str) -> Array:
    if not (match := _VALUE.fullmatch(text)):
        raise ValueError("expected a value such as '2x3xf32=1 2 3 4 5 6' or @x.npy")
    if (name := re.sub("^si", "i", match[2])) not in DTYPES:
        raise ValueError(f"'{match[2]}' is not an element type; choose from {', '.join(DTYPES)}")
    shape, dtype = [int(size) for size in match[1].split("x")[:-1]], DTYPES[name]
    words = _WORD.findall(match[3] or "0")
    if len(words) not in (1, math.prod(shape)):
        raise ValueError(f"the shape needs {math.prod(shape)} elements, but has {len(words)}")
    numbers = [_read_number(word, dtype) for word in words]
    elements = rounded(numbers, dtype) if kind_of(dtype) in "fc" else np.array(numbers, dtype)
    return np.full(shape, elements[0]) if len(words) == 1 else elements.reshape(shape)


def _read_number(word: str, dtype: np.dtype[Any]) -> Any:
    match kind_of(dtype):
        case "b" if word not in _BOOLEANS:
            raise ValueError(f"'{word}' is not 0, 1, false or true")
        case "b":
            return _BOOLEANS[word]
        case "f":
            return float(word)
        case "c":
            real, comma, imag = word.strip("()").partition(",")
            return complex(float(real), float(imag)) if comma else complex(word)
    limits = info_of(dtype)
    if not limits.min <= int(word) <= limits.max:
        raise ValueError(f"{word} does not fit in {NAMES[dtype]}")
    return int(word)


def _spell_number(number: Any) -> str:
    if number.dtype.kind == "c":
        return f"({_spell_number(number.real)},{_spell_number(number.imag)})"
    return str(int(number) if number.dtype.kind == "b" else number).removesuffix(".0")


def spell_value(array: Array) -> str:
    """`read_value` reads it back, unless it is so long that it ends with `...`."""
    shown = array.reshape(-1)[:_MOST_PRINTED]
    words = list(map(_spell_number, shown))
    spans = [math.prod(array.shape[d:]) for d in range(1, array.ndim)]
    text = "".join(
        ("[" * sum(n % span == 0 for span in spans) or " " * (n > 0))
        + word
        + "]" * sum((n + 1) % span == 0 for span in spans)
        for n, word in enumerate(words)
    )
    return f"{describe(array.shape, array.dtype)}={text}" + " ..." * (array.size > len(words))


def as_npy(array: Array) -> bytes:
    """The types that only ml_dtypes has are saved as raw bytes, which a call accepts for them."""
    contents, is_extension = BytesIO(), array.dtype.type.__module__ != "numpy"
    np.save(contents, array.view(f"V{array.itemsize}") if is_extension else array)
    return contents.getvalue()
