"""Maps PyTorch's dtypes to element types."""

import torch

from refc.dialects.core.types import ELEMENTS, ElementType
from refc.frontends.arrays import Unsupported

_NAMES = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2": "f8E5M2",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
}
_ELEMENTS = {getattr(torch, theirs): ELEMENTS[ours] for theirs, ours in _NAMES.items()}


def element_type(dtype: torch.dtype) -> ElementType:
    if dtype not in _ELEMENTS:
        raise Unsupported(f"is not supported for {dtype}")
    return _ELEMENTS[dtype]
