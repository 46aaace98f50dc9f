"""Maps PyTorch's dtypes to element types."""

import torch

from refc.dialects.core.types import ELEMENTS, ElementType
from refc.elements import NUMPY_NAMES
from refc.frontends.arrays import Unsupported

_SUPPORTED = """i1 i8 i16 i32 i64 ui8 ui16 ui32 ui64 f16 f32 f64 bf16 complex<f32> complex<f64>
    f8E4M3FN f8E4M3FNUZ f8E5M2 f8E5M2FNUZ"""
# PyTorch gives its dtypes the names that NumPy and ml_dtypes do.
_ELEMENTS = {getattr(torch, NUMPY_NAMES[x]): ELEMENTS[x] for x in _SUPPORTED.split()}


def element_type(dtype: torch.dtype) -> ElementType:
    if dtype not in _ELEMENTS:
        raise Unsupported(f"is not supported for {dtype}")
    return _ELEMENTS[dtype]
