"""Converts tensors to NumPy arrays and back without a copy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily

from refc.elements import Array, dtype_named, raw
from refc.errors import ArgumentError

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SHARED_TYPES = {torch.float32, torch.float64, torch.int64, torch.complex64, torch.complex128}
# Any other dtype crosses as its bits, since NumPy has no bf16 or f8.
_BY_SIZE = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}


def as_array(tensor: Tensor, dtype: np.dtype[Any]) -> Array:
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        kind = f"{tensor.layout} on {tensor.device}"
        cause = "dense tensors on the CPU, and CUDA's with the target cuda"
        raise ArgumentError(f"refc takes {cause}, but not {kind}")
    if tensor.dtype not in _SHARED_TYPES:
        tensor = tensor.detach().resolve_neg().view(_BY_SIZE[tensor.itemsize])
    array: Array = tensor.numpy(force=True)
    return array if array.dtype is dtype else array.view(dtype)


def as_tensor(array: Array, dtype: torch.dtype) -> Tensor:
    if dtype in _SHARED_TYPES:
        return torch.from_numpy(array)
    return torch.from_numpy(raw(array)).view(dtype)


def dtype_of(tensor: Tensor) -> np.dtype[Any]:
    """Returns NumPy's dtype for a tensor's. The two, and ml_dtypes, use the same names."""
    return dtype_named(str(tensor.dtype).removeprefix("torch."))


def bytes_of(constant: Tensor) -> Array:
    """Returns a copy of a real tensor's elements as bytes, even while PyTorch is tracing."""
    with unset_fake_temporarily(), torch.utils._python_dispatch._disable_current_modes():
        elements = constant.detach().cpu().resolve_conj().resolve_neg().contiguous()
        flat = torch.empty(elements.numel(), dtype=constant.dtype).copy_(elements.flatten())
        array: Array = flat.view(torch.uint8).numpy()
    return array


def _span_of(tensor: Tensor) -> tuple[int, int]:
    """Returns the range of addresses that a tensor covers. CUDA's never overlap the CPU's."""
    if tensor.is_contiguous():
        return tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def require_no_overlap(inputs: Mapping[int, Any], written: set[int]) -> None:
    """Refuses a written input that overlaps another, since the trace assumed that none does."""
    spans = [(_span_of(x), n) for n, x in inputs.items() if isinstance(x, Tensor) and x.numel()]
    end = end_of_written = 0
    for (start, stop), position in sorted(spans):
        if start < (end if position in written else end_of_written):
            raise ArgumentError("a tensor that the call changes shares its memory with another")
        end = max(end, stop)
        end_of_written = stop if position in written else end_of_written
