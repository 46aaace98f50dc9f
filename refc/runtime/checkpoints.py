"""Named arrays in safetensors files."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from refc.elements import NAMES, Array, bits_of
from refc.errors import ArgumentError, Error
from refc.files import write_atomically

# Any other type is saved as its bytes, in one more dimension.
_CODES = {
    **{f"i{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{name: name.upper() for name in ("bf16", "f16", "f32", "f64")},
    **{"i1": "BOOL", "f8E4M3FN": "F8_E4M3", "f8E5M2": "F8_E5M2", "complex<f32>": "C64"},
}


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise Error("saving and restoring state need `pip install safetensors`") from None


def save(path: Path, arrays: Mapping[str, Array]) -> None:
    if "__metadata__" in arrays:
        raise ArgumentError("safetensors keeps the name __metadata__ for itself", str(path))
    tensors = {
        name: array if NAMES[array.dtype] in _CODES else array[..., None].view(np.uint8)
        for name, array in arrays.items()
    }
    try:
        write_atomically(path, _library("safetensors.numpy").save(tensors))
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None


def load(path: Path, dtypes: Mapping[str, np.dtype[Any]]) -> dict[str, Array]:
    """The file must hold these names, with these types, and no others."""
    library = _library("safetensors")
    try:
        tensors = dict(library.deserialize(path.read_bytes()))
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except library.SafetensorError as error:
        raise ArgumentError(f"this is not a whole safetensors file: {error}", str(path)) from None
    for name in sorted(dtypes.keys() ^ tensors.keys()):
        cause = "is missing" if name in dtypes else "is not a mutable global of the module"
        raise ArgumentError(f"@{name} {cause}", str(path))
    return {name: _array(name, tensors[name], dtype, path) for name, dtype in dtypes.items()}


def _array(name: str, tensor: dict[str, Any], dtype: np.dtype[Any], path: Path) -> Array:
    element, shape = NAMES[dtype], list(tensor["shape"])
    has_rows = element in _CODES or (shape and shape.pop() == dtype.itemsize)
    if not has_rows or tensor["dtype"] != _CODES.get(element, "U8"):
        raise ArgumentError(f"@{name} holds {element}, but is {tensor['dtype']} here", str(path))
    contents = np.frombuffer(tensor["data"], np.uint8)
    if bits_of(dtype) < 8 and (contents >> bits_of(dtype)).any():
        raise ArgumentError(f"@{name} has bytes that are no values of {element}", str(path))
    return contents.view(dtype).reshape(shape)
