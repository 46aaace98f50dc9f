"""safetensors files: the length of a JSON header, the header, and the bytes of each tensor.

The format's own library copies what it reads and writes. A model's weights are too large for that.
"""

import json
import math
import mmap
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refc.elements import NAMES, Array, bits_of
from refc.errors import ArgumentError
from refc.files import mapped, write_atomically
from refc.host.layouts import ALIGNMENT

# Any other type is saved as its bytes, in one more dimension.
_CODES = {
    **{f"i{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{name: name.upper() for name in ("bf16", "f16", "f32", "f64")},
    **{"i1": "BOOL", "f8E4M3FN": "F8_E4M3", "f8E5M2": "F8_E5M2", "complex<f32>": "C64"},
}
_METADATA = "__metadata__"
_LENGTH = struct.Struct("<Q")
_LONGEST_HEADER = 100_000_000  # the format's own limit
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
        code = _CODES.get(NAMES[array.dtype])
        header[name] = {
            "dtype": code or "U8",
            "shape": array.shape if code else (*array.shape, array.itemsize),
            "data_offsets": (offset, offset + array.nbytes),
        }
        parts.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        offset += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-(_LENGTH.size + len(text)) % ALIGNMENT)
    try:
        write_atomically(path, _LENGTH.pack(len(text)), text, *parts)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None


class Tensors:
    """Those of one file, which is mapped."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self._contents = mapped(self.path, ArgumentError)
        try:
            self.entries = _read_header(self._contents)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, struct.error):
            other = _OTHER_FORMATS.get(self._contents[:4])
            raise self._damaged(f"it is {other}" if other else "its header is damaged") from None
        for name, entry in sorted(self.entries.items(), key=lambda item: item[1].end):
            if entry.end > len(self._contents):
                raise self._damaged(f"it ends before {name!r} does")

    def _damaged(self, cause: str) -> ArgumentError:
        return ArgumentError(f"this is not a whole safetensors file: {cause}", self.path)

    def array(self, name: str, dtype: np.dtype[Any], what: str) -> Array:
        """The tensor where it lies. It must have this dtype, and messages call it `what`."""
        (code, shape, start, end), element = self.entries[name], NAMES[dtype]
        has_rows = element in _CODES or shape[-1:] == [dtype.itemsize]
        if not has_rows or code != _CODES.get(element, "U8"):
            raise ArgumentError(f"{what} holds {element}, but is {code} here", self.path)
        shape = shape if element in _CODES else shape[:-1]
        if math.prod(shape) * dtype.itemsize != end - start:
            raise self._damaged(f"{name!r} has {end - start} bytes, which do not fit its shape")
        contents = np.frombuffer(self._contents, np.uint8, end - start, start)
        if bits_of(dtype) < 8 and (contents >> bits_of(dtype)).any():
            raise ArgumentError(f"{what} has bytes that are no values of {element}", self.path)
        try:
            return contents.view(dtype).reshape(shape)
        except ValueError as error:  # too many dimensions, or huge ones beside a 0
            raise self._damaged(f"{name!r} has an impossible shape: {error}") from None

    def release(self) -> None:
        """Lets go of the pages that have been read. They are read again if they are needed."""
        if isinstance(self._contents, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._contents.madvise(mmap.MADV_DONTNEED)


def _read_header(contents: mmap.mmap | bytes) -> dict[str, _Entry]:
    [length] = _LENGTH.unpack_from(contents)
    base, entries = _LENGTH.size + length, {}
    if length > _LONGEST_HEADER or base > len(contents):
        raise ValueError
    for name, entry in json.loads(contents[_LENGTH.size : base]).items():
        if name != _METADATA:
            (start, end), shape = entry["data_offsets"], list(entry["shape"])
            if not all(type(n) is int and n >= 0 for n in (start, end, end - start, *shape)):
                raise ValueError
            entries[name] = _Entry(str(entry["dtype"])[:40], shape, base + start, base + end)
    return entries
