"""MLIR's names for NumPy's dtypes. A leaf that the compiler and the runtime share."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(np.bool_),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def describe(shape: tuple[int | None, ...], dtype: np.dtype[Any]) -> str:
    """Spells a shape and a dtype as in `2x?xf32`."""
    sizes = "".join("?x" if size is None else f"{size}x" for size in shape)
    return sizes + NAMES.get(dtype, str(dtype))
