"""Maps between MLIR's element types and NumPy's dtypes, for both the compiler and the runtime."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_SMALL_FLOATS = [
    *("f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E3M4", "f8E4M3", "f8E4M3FN", "f8E4M3FNUZ"),
    *("f8E4M3B11FNUZ", "f8E5M2", "f8E5M2FNUZ", "f8E8M0FNU"),
]

# A type of fewer than 8 bits takes the low bits of a byte, and the others are 0.
NUMPY_NAMES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{name: f"float{name[1]}_{name[2:].lower()}" for name in _SMALL_FLOATS},
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"complex<f{bits}>": f"complex{2 * bits}" for bits in (32, 64)},
}
_MLIR_NAMES = {numpys: mlirs for mlirs, numpys in NUMPY_NAMES.items()}


def _ml_dtypes() -> Any:
    """Imports ml_dtypes late, since that takes longer than loading an artifact."""
    return import_module("ml_dtypes")


def dtype_named(name: str) -> np.dtype[Any]:
    """Returns the dtype that NumPy or ml_dtypes has under a name, such as `bfloat16`."""
    return _dtype_named(_MLIR_NAMES[name])


@cache
def _dtype_named(name: str) -> np.dtype[Any]:
    home = np if hasattr(np, NUMPY_NAMES[name]) else _ml_dtypes()
    scalar: type[np.generic] = getattr(home, NUMPY_NAMES[name])
    return np.dtype(scalar)


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    # The dtype has the other byte order.
    if _dtype_named(name := _MLIR_NAMES[dtype.name]) != dtype:
        raise KeyError(dtype)
    return name


class _Dtypes(Mapping[str, np.dtype[Any]]):
    def __getitem__(self, name: str) -> np.dtype[Any]:
        return _dtype_named(name)

    def __iter__(self) -> Iterator[str]:
        return iter(NUMPY_NAMES)

    def __len__(self) -> int:
        return len(NUMPY_NAMES)


class _Names(Mapping[np.dtype[Any], str]):
    def __getitem__(self, dtype: np.dtype[Any]) -> str:
        return _name_of(dtype)

    def __iter__(self) -> Iterator[np.dtype[Any]]:
        return iter(DTYPES.values())

    def __len__(self) -> int:
        return len(DTYPES)


DTYPES, NAMES = _Dtypes(), _Names()


def kind_of(dtype: np.dtype[Any]) -> str:
    """Returns `b`, `i`, `u`, `f` or `c`, even for ml_dtypes, whose `dtype.kind` is mostly `V`."""
    name = NAMES.get(dtype) if dtype.kind == "V" else None
    return name[0].replace("b", "f") if name else dtype.kind


def info_of(dtype: np.dtype[Any]) -> Any:
    """Returns the dtype's `finfo` or `iinfo`, for the types of ml_dtypes too."""
    home = np if issubclass(dtype.type, np.number) else _ml_dtypes()
    return (home.finfo if kind_of(dtype) in "fc" else home.iinfo)(dtype)


@cache
def bits_of(dtype: np.dtype[Any]) -> int:
    if dtype.kind != "V":
        return 1 if dtype.kind == "b" else 8 * dtype.itemsize
    return int(info_of(dtype).bits)


def raw(array: Array) -> Array:
    """Views each element's bytes as one value, to move or to compare them exactly."""
    return np.asarray(array).view(f"{'u' if array.itemsize <= 8 else 'V'}{array.itemsize}")


def packed_bits(dtype: np.dtype[Any]) -> int:
    """Returns an element's width in IREE, which packs sub-byte types but not booleans."""
    return 8 if dtype.kind == "b" else bits_of(dtype)


def packed_size(count: int, dtype: np.dtype[Any]) -> int:
    return -(-count * packed_bits(dtype) // 8)


def packed(array: Array) -> Array:
    """Returns the flat bytes of an array as IREE stores them, with the first element lowest."""
    octets = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if (width := packed_bits(array.dtype)) >= 8:
        return octets
    bits = np.unpackbits(octets.reshape(-1, 1), axis=1, count=width, bitorder="little")
    return np.packbits(bits, bitorder="little")


def unpacked(octets: Array, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Does the reverse of `packed`."""
    count, width = math.prod(shape), packed_bits(dtype)
    if width < 8:
        bits = np.unpackbits(octets, count=count * width, bitorder="little")
        octets = np.packbits(bits.reshape(count, width), axis=1, bitorder="little")
    return octets.view(dtype).reshape(shape)


def storable(array: Array) -> Array:
    """Prepares an array for a .npy file, which holds the types of ml_dtypes as plain bytes."""
    plain = array.view(f"V{array.itemsize}") if _is_extension(array.dtype) else array
    return np.asarray(plain, order="C")


def restored(array: Array, dtype: np.dtype[Any]) -> Array:
    """Undoes `storable`. An array that does not hold such plain bytes is left as it is."""
    is_raw = array.dtype.type is np.void and not array.dtype.names
    fits = _is_extension(dtype) and array.itemsize == dtype.itemsize
    return array.view(dtype) if is_raw and fits else array


def _is_extension(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ != "numpy"


def rounded(values: Any, dtype: np.dtype[Any]) -> Array:
    """Converts real numbers to floats of `dtype`, with a single rounding.

    ml_dtypes converts through f32, which would round twice. So the step to f32 rounds to odd: its
    last bit records whether any bits were lost.
    """
    x = np.asarray(values)
    with np.errstate(all="ignore"):
        if dtype.itemsize >= 4:
            return x.astype(dtype)
        if x.dtype.kind in "iu" and x.itemsize == 8:
            # f64 has 11 bits fewer than these, so the step to f64 rounds to odd as well.
            lost = x & 0x7FF
            is_long = np.abs(x.astype(np.float64)) >= 2**53
            x = np.where(is_long & (lost != 0), (x - lost) | 0x800, x)
        wide = x.astype(np.float64)
        if bits_of(dtype) < 8:  # These types have no NaN.
            wide = np.where(np.isnan(wide), 0, wide)
        nearest = wide.astype(np.float32)
        truncated = raw(nearest) - (np.abs(nearest) > np.abs(wide))
        odd = truncated | ((nearest != wide) & ~np.isnan(wide))
        return np.asarray(odd).view(np.float32).astype(dtype)


def describe(shape: tuple[int | None, ...], dtype: np.dtype[Any]) -> str:
    """Spells a shape and a dtype as in `2x?xf32`."""
    sizes = "".join("?x" if size is None else f"{size}x" for size in shape)
    return sizes + NAMES.get(dtype, str(dtype))
