"""Reads and writes safetensors files: a length, a JSON header, and the bytes of each tensor.

The format's own library copies what it reads and writes. A model's weights are too large for that.
"""

import json
import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refc.elements import NAMES, Array, bits_of
from refc.errors import ArgumentError
from refc.files import AnyPath, write_atomically
from refc.host.layouts import ALIGNMENT, aligned_empty
from refc.runtime.contents import Contents

_ORIGINAL_CODES = {  # The format has had these from its start.
    **{f"i{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{name: name.upper() for name in ("bf16", "f16", "f32", "f64")},
    **{"i1": "BOOL", "f8E4M3FN": "F8_E4M3", "f8E5M2": "F8_E5M2", "complex<f32>": "C64"},
}
# Any other type is saved as its bytes, in one more dimension.
_CODES = {
    **_ORIGINAL_CODES,
    **{"f8E4M3FNUZ": "F8_E4M3FNUZ", "f8E5M2FNUZ": "F8_E5M2FNUZ", "f8E8M0FNU": "F8_E8M0"},
    "f4E2M1FN": "F4",  # A byte holds two, with the first in the low bits.
}
_METADATA = "__metadata__"
_LENGTH = struct.Struct("<Q")
_LONGEST_HEADER = 100_000_000  # This is the format's own limit.
_OTHER_FORMATS = {
    b"GGUF": "a GGUF file",
    b"IRPA": "an IREE parameter archive",
    b"PK\x03\x04": "a zip archive, such as PyTorch's .bin or NumPy's .npz",
    b"vers": "a Git LFS pointer",
}


class _Entry(NamedTuple):
    code: str
    shape: list[int]
    start: int
    end: int


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    if _METADATA in arrays:
        raise ArgumentError(f"safetensors keeps the name {_METADATA} for itself", str(path))
    header: dict[str, Any] = {}
    parts, offset = [], 0
    # The format allows no padding, so the widest elements come first, to keep all aligned.
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].itemsize):
        code, contents = _stored(array)
        header[name] = {
            "dtype": code or "U8",
            "shape": array.shape if code else (*array.shape, array.itemsize),
            "data_offsets": (offset, offset + contents.size),
        }
        parts.append(contents.data)
        offset += contents.size
    text = json.dumps(header).encode()
    text += b" " * (-(_LENGTH.size + len(text)) % ALIGNMENT)
    try:
        write_atomically(path, _LENGTH.pack(len(text)), text, *parts)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None


def _stored(array: Array) -> tuple[str | None, Array]:
    """Returns the code of the array's type, if the format has one, and the bytes to store."""
    code = _CODES.get(NAMES[array.dtype])
    contents = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if code != "F4":
        return code, contents
    if not array.ndim or array.shape[-1] % 2:  # PyTorch takes only rows of whole bytes.
        return None, contents
    return code, contents[::2] & 15 | contents[1::2] << 4


def _unpacked(pairs: Array) -> Array:
    halves = aligned_empty([2 * pairs.size], pairs.dtype)
    halves[::2], halves[1::2] = pairs & 15, pairs >> 4
    return halves


class Tensors:
    """The tensors of one file."""

    def __init__(self, path: AnyPath, is_mapped: bool = False, what: str = "parameters") -> None:
        self.path = os.fspath(path)
        self.contents = Contents(self.path, what, ArgumentError, is_mapped)
        try:
            self.entries = _read_header(self.contents)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, struct.error):
            other = _OTHER_FORMATS.get(self.contents.part(0, 4).tobytes())
            raise self._damaged(f"it is {other}" if other else "its header is damaged") from None
        for name, entry in sorted(self.entries.items(), key=lambda item: item[1].end):
            if entry.end > self.contents.size:
                raise self._damaged(f"it ends before {name!r} does")

    def _damaged(self, cause: str) -> ArgumentError:
        return ArgumentError(f"this is not a whole safetensors file: {cause}", self.path)

    def array(self, name: str, dtype: np.dtype[Any], what: str) -> Array:
        """The tensor must have this dtype, and messages call it `what`."""
        (code, shape, start, end), element = self.entries[name], NAMES[dtype]
        # Bytes also stand for the types that the format has named only lately.
        is_recent = element not in _ORIGINAL_CODES
        is_in_bytes = code == "U8" and is_recent and shape[-1:] == [dtype.itemsize]
        if not is_in_bytes and code != _CODES.get(element):
            raise ArgumentError(f"{what} holds {element}, but is {code} here", self.path)
        shape = shape[:-1] if is_in_bytes else shape
        if math.prod(shape) * dtype.itemsize != (end - start) * (2 if code == "F4" else 1):
            raise self._damaged(f"{name!r} has {end - start} bytes, which do not fit its shape")
        contents = self.contents.part(start, end)
        contents = _unpacked(contents) if code == "F4" else contents
        if bits_of(dtype) < 8 and (contents >> bits_of(dtype)).any():
            raise ArgumentError(f"{what} has bytes that are no values of {element}", self.path)
        try:
            return contents.view(dtype).reshape(shape)
        except ValueError as error:  # It has too many dimensions, or huge ones beside a 0.
            raise self._damaged(f"{name!r} has an impossible shape: {error}") from None


def _read_header(contents: Contents) -> dict[str, _Entry]:
    [length] = _LENGTH.unpack(contents.part(0, _LENGTH.size).tobytes())
    base, entries = _LENGTH.size + length, {}
    if length > _LONGEST_HEADER or base > contents.size:
        raise ValueError
    for name, entry in json.loads(contents.part(_LENGTH.size, base).tobytes()).items():
        if name != _METADATA:
            (start, end), shape = entry["data_offsets"], list(entry["shape"])
            if not all(type(n) is int and n >= 0 for n in (start, end, end - start, *shape)):
                raise ValueError
            entries[name] = _Entry(str(entry["dtype"])[:40], shape, base + start, base + end)
    return entries
