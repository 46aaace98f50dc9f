"""Reads, converts and prints tensors as `iree-run-module` does."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from refc.elements import DTYPES, NAMES, Array, describe, kind_of

_COMPLEX = {"cf64": "complex<f32>", "cf128": "complex<f64>"}
_LITERAL = re.compile(r"\s*x?((?:\d+x)*)(\w+)\s*(?:=(.*))?", re.DOTALL)
_WORD = re.compile(r"[^\s,\[\]]+")


def plain_value(text: str, is_loose: bool) -> str:
    """Returns refc's spelling of a value. One that IREE would not read comes back as it is.

    Digits mean another number than they spell only if `is_loose`: then `010` is 8, and `i8=255` is
    -1.
    """
    if not (match := _LITERAL.fullmatch(text)):
        return text
    sizes, irees_name, elements = match.groups("")
    name = _COMPLEX.get(irees_name) or re.sub("^si", "i", irees_name)
    if name not in DTYPES:
        return text
    if not elements.startswith(("@", "+")) or re.match(r"\+[\d.]", elements):
        elements = _WORD.sub(
            lambda word: _plain_number(word[0], irees_name, DTYPES[name], is_loose), elements
        )
    return f"{sizes}{name}={elements}" if elements.strip() else f"{sizes}{name}"


def _plain_number(word: str, irees_name: str, dtype: np.dtype[Any], is_loose: bool) -> str:
    """IREE reads numbers as C does, and booleans and complex numbers as bytes in hexadecimal."""
    with suppress(ValueError, OverflowError):
        match kind_of(dtype):
            case "b" if word in ("00", "01"):
                return word[1]
            case "c" if len(word) == 2 * dtype.itemsize:
                [number] = np.frombuffer(bytes.fromhex(word), dtype)
                return f"({number.real},{number.imag})"
            case "f" if "x" in word.lower():
                return repr(float.fromhex(word))
            case "i" | "u" if not is_loose:
                return str(int(word, 0))
            case "i" | "u":
                whole = int(word, 8 if re.fullmatch(r"[-+]?0\d+", word) else 0)
                if irees_name in ("i8", "i16", "i32", "i64"):  # These types have no sign in IREE.
                    span = 256**dtype.itemsize
                    if span // 2 <= whole < span:
                        whole -= span
                return str(whole)
    return word


_WIDER = {("f4", "f8"), ("c8", "c16"), ("i4", "i8"), ("u4", "u8")}


def as_declared(array: Array, dtype: np.dtype[Any]) -> Array:
    """Converts an array that IREE would admit. Any other is left for the call to refuse."""
    given = array.dtype
    if given == np.int8 and dtype == np.bool_:  # In IREE, a boolean is a byte.
        return np.asarray(array != 0)
    # In IREE, an integer has no sign. IREE also demotes 64 bits to 32 by default, or once did.
    differs_in_sign = {given.kind, dtype.kind} == {"i", "u"} and given.itemsize == dtype.itemsize
    is_demoted = (given.str[1:], dtype.str[1:]) in _WIDER
    return array.astype(dtype) if differs_in_sign or is_demoted else array


def spell_type(array: Array) -> str:
    irees_names = {own: name for name, own in _COMPLEX.items()}
    name = NAMES[array.dtype]
    return describe(array.shape, array.dtype).replace(name, irees_names.get(name, name))


def spell_number(number: Any) -> str:
    match kind_of(number.dtype):
        case "b" | "c":
            return str(number.tobytes().hex().upper())
        case "f" if np.isnan(number):
            return "-NAN" if np.signbit(number) else "NAN"
        case "f":
            return f"{float(number):G}"
    return str(int(number))


def spell_value(array: Array, most_elements: int) -> str:
    """Spells an array, with six digits for a float. Past `most_elements`, rows end with `...`."""
    words = map(spell_number, array.reshape(-1)[:most_elements])
    return f"{spell_type(array)}={_nested(array.shape or (1,), words)}"


def _nested(shape: tuple[int, ...], words: Iterator[str]) -> str:
    if len(shape) > 1:
        return "".join(f"[{_nested(shape[1:], words)}]" for _ in range(shape[0]))
    row = list(islice(words, shape[0]))
    return " ".join(row) + ("..." if len(row) < shape[0] else "")
