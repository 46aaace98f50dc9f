"""Reads and prints tensors on the command line, such as `2x2xf32=[1 2][3 4]` or `@x.npy`."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from refc.elements import DTYPES, NAMES, Array, bits_of, describe, info_of, kind_of, rounded
from refc.errors import ArgumentError
from refc.files import note_read

_VALUE = re.compile(r"\s*((?:[0-9]{1,18}x)*)([\w<>]+)\s*(?:=(.*))?", re.DOTALL)
_WORD = re.compile(r"\([^()]*\)|[^\s,\[\]]+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# A `+` starts a file name unless it is a number's sign.
_FILE = re.compile(r"@|\+(?![\d.]+([eE\s,]|$)|inf|nan)")
_BOOLEANS = {"0": False, "1": True, "false": False, "true": True}
# A value may follow a name and `=`. What starts like a file or a shape is no name.
_NAMED = re.compile(r"(?![@+*]|\s*[0-9]+x)([^=]+)=(.*)", re.DOTALL)
MOST_PRINTED = 1024


class Given(NamedTuple):
    """This is a value from the command line."""

    value: Any
    name: str | None = None  # The user has written this before the value.
    key: str | None = None  # The value has this key in a .npz file.


def split_name(text: str) -> tuple[str | None, str]:
    """Splits `NAME=VALUE`. The text `f32=1` is a value with no name."""
    match = _NAMED.fullmatch(text)
    is_named = match and re.sub("^si", "i", match[1].strip()) not in DTYPES
    return (match[1], match[2]) if match and is_named else (None, text)


class _Files(dict[str, BytesIO]):
    """Holds the open input files. `@PATH` reads from the start, and `+PATH` reads on."""

    def __init__(self, flag: str) -> None:
        self.flag = flag
        self.raw: dict[str, int] = {}  # This says how far each file of raw bytes has been read.

    def open(self, text: str) -> BytesIO:
        if text.startswith("@") or text[1:] not in self:
            note_read(text[1:], "input" if self.flag == "--input" else "expected result")
            # The file is read whole, since NumPy cannot read from a pipe.
            self[text[1:]] = BytesIO(Path(text[1:]).read_bytes())
        return self[text[1:]]

    def require_used_up(self) -> None:
        """Refuses bytes that are left over, which mean a wrong shape or type."""
        for path, used in self.raw.items():
            if used != (size := self[path].getbuffer().nbytes):
                cause = f"{self.flag} takes {used} bytes of this file, but it has {size}"
                raise ArgumentError(cause, path)


def read_values(texts: Iterable[str], flag: str = "--input") -> list[Any]:
    """Reads arrays. A bare number stays a Python number, and takes the type that a call needs."""
    return [given.value for given in read_given([(None, text) for text in texts], flag)]


def read_given(named_texts: Iterable[tuple[str | None, str]], flag: str) -> list[Given]:
    files, values = _Files(flag), list[Given]()
    for name, text in named_texts:
        try:
            values += (given._replace(name=name) for given in _read(text, files))
        except (ValueError, OverflowError, EOFError, BadZipFile, zlib.error) as error:
            raise ArgumentError(f"in {flag}={text[:60]}: {error}") from None
    files.require_used_up()
    return values


def read_value(text: str) -> Any:
    """Reads one value. A single element fills the tensor, and no element fills it with zeros."""
    return read_values([text])[0]


def _read(text: str, files: _Files) -> Iterator[Given]:
    if _NUMBER.fullmatch(text):
        yield Given(int(text) if text.lstrip("+-").isdecimal() else float(text))
    elif not text.startswith(("@", "+", "*")):
        yield Given(_read_literal(text, files))
    elif (file := files.open(text)).getvalue().startswith(b"PK"):
        yield from _read_npz(file, "arg" if files.flag == "--input" else "out")
    elif text.startswith("*"):
        while file.tell() < len(file.getvalue()):
            yield Given(_read_npy(file))
    else:
        yield Given(_read_npy(file))


def _read_npz(file: BytesIO, side: str) -> list[Given]:
    """Reads all arrays in their order, or one side of a case that `refc check` would take."""
    with ZipFile(file) as archive:
        names = archive.namelist()
        if all(re.fullmatch(r"(arg|out)[0-9]+\.npy", name) for name in names):
            count = sum(name.startswith(side) for name in names)
            if missing := {f"{side}{n}.npy" for n in range(count)}.difference(names):
                raise ValueError(f"it lacks {min(missing)}")
            names = [f"{side}{n}.npy" for n in range(count)]
        if not names or not all(name.endswith(".npy") for name in names):
            raise ValueError("this archive is no .npz file with such arrays")
        return [
            Given(_read_npy(BytesIO(archive.read(x))), key=x.removesuffix(".npy")) for x in names
        ]


def _read_npy(file: BytesIO) -> Array:
    start = file.tell()
    # NumPy writes this dtype for f8E5M2, but cannot read it.
    if (place := file.getvalue().find(b"'<f1'", start, start + 32)) >= 0:
        file.getbuffer()[place : place + 5] = b"'|V1'"
    try:
        return np.lib.format.read_array(file)
    except (SyntaxError, TokenError, TypeError):  # NumPy parses the header as Python.
        raise ValueError("the header of this .npy file is damaged") from None


def _read_raw(file: BytesIO, shape: list[int], dtype: np.dtype[Any]) -> Array:
    if file.getvalue().startswith(np.lib.format.MAGIC_PREFIX):
        raise ValueError("a .npy file has its own shape and type; give it as @FILE alone")
    size = math.prod(shape) * dtype.itemsize
    if len(contents := file.read(size)) < size:
        raise ValueError(f"the shape needs {size} bytes, but the file has {len(contents)} more")
    if bits_of(dtype) < 8 and (np.frombuffer(contents, np.uint8) >> bits_of(dtype)).any():
        raise ValueError(f"the file has bytes that are no values of {NAMES[dtype]}")
    return np.frombuffer(contents, dtype).reshape(shape)


def _read_literal(text: str, files: _Files) -> Array:
    if not (match := _VALUE.fullmatch(text)):
        raise ValueError("expected a value such as '2x3xf32=1 2 3 4 5 6' or @x.npy")
    if (name := re.sub("^si", "i", match[2])) not in DTYPES:
        raise ValueError(f"'{match[2]}' is not an element type; choose from {', '.join(DTYPES)}")
    shape, dtype = [int(size) for size in match[1].split("x")[:-1]], DTYPES[name]
    if _FILE.match(match[3] or ""):
        array = _read_raw(file := files.open(match[3]), shape, dtype)
        files.raw[match[3][1:]] = max(file.tell(), files.raw.get(match[3][1:], 0))
        return array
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


def spell_value(array: Array, most_elements: int = MOST_PRINTED) -> str:
    """Spells an array so that `read_value` reads it back, unless it is cut short with `...`."""
    shown = array.reshape(-1)[:most_elements]
    words = list(map(_spell_number, shown))
    spans = [math.prod(array.shape[d:]) for d in range(1, array.ndim)]
    text = f"{describe(array.shape, array.dtype)}="
    for n, word in enumerate(words):
        opening = "[" * sum(n % span == 0 for span in spans)
        closing = "]" * sum((n + 1) % span == 0 for span in spans)
        separator = " " if n and not opening else ""
        text += separator + opening + word + closing
    return f"{text} ..." if array.size > len(words) else text
