"""MLIR's names for NumPy's dtypes. A leaf that the compiler and the runtime share."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_SMALL_FLOATS = [
    *("f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E3M4", "f8E4M3", "f8E4M3FN", "f8E4M3FNUZ"),
    *("f8E4M3B11FNUZ", "f8E5M2", "f8E5M2FNUZ", "f8E8M0FNU"),
]

# A type of fewer than 8 bits takes the low bits of a byte, and the others are 0.
DTYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(np.bool_),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{name: np.dtype(f"float{name[1]}_{name[2:].lower()}") for name in _SMALL_FLOATS},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"complex<f{bits}>": np.dtype(f"complex{2 * bits}") for bits in (32, 64)},
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def kind_of(dtype: np.dtype[Any]) -> str:
    """As `dtype.kind`, which is `V` for most of ml_dtypes: `b`, `i`, `u`, `f` or `c`."""
    name = NAMES.get(dtype) if dtype.kind == "V" else None
    return name[0].replace("b", "f") if name else dtype.kind


def info_of(dtype: np.dtype[Any]) -> Any:
    """`finfo` or `iinfo`, for the types of ml_dtypes too."""
    return (ml_dtypes.finfo if kind_of(dtype) == "f" else ml_dtypes.iinfo)(dtype)


@cache
def bits_of(dtype: np.dtype[Any]) -> int:
    if dtype.kind != "V":
        return 1 if dtype.kind == "b" else 8 * dtype.itemsize
    return int(info_of(dtype).bits)


def raw(array: Array) -> Array:
    """A view of each element's bytes as one value, to move or to compare them exactly."""
    return np.asarray(array).view(f"{'u' if array.itemsize <= 8 else 'V'}{array.itemsize}")


def rounded(values: Any, dtype: np.dtype[Any]) -> Array:
    """Real numbers as floats of `dtype`, rounded once.

    ml_dtypes goes through f32. That is harmless if the last bit records whether any were lost.
    """
    x = np.asarray(values)
    with np.errstate(all="ignore"):
        if dtype.itemsize >= 4:
            return x.astype(dtype)
        if x.dtype.kind in "iu" and x.itemsize == 8:
            lost = x & 0x7FF
            is_long = np.abs(x.astype(np.float64)) >= 2**53
            x = np.where(is_long & (lost != 0), (x - lost) | 0x800, x)
        wide = x.astype(np.float64)
        if bits_of(dtype) < 8:  # these have no NaN
            wide = np.where(np.isnan(wide), 0, wide)
        nearest = wide.astype(np.float32)
        truncated = raw(nearest) - (np.abs(nearest) > np.abs(wide))
        odd = truncated | ((nearest != wide) & ~np.isnan(wide))
        return np.asarray(odd).view(np.float32).astype(dtype)


def describe(shape: tuple[int | None, ...], dtype: np.dtype[Any]) -> str:
    """Spells a shape and a dtype as in `2x?xf32`."""
    sizes = "".join("?x" if size is None else f"{size}x" for size in shape)
    return sizes + NAMES.get(dtype, str(dtype))
