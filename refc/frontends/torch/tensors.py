"""Converts tensors to NumPy arrays and back without a copy, and notices when weights change."""

from collections.abc import Mapping, Sequence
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
# A `Snapshot` compares weights in full up to this total size, and beyond it by samples.
_MOST_COMPARED_BYTES = 2**20
_SAMPLES_OF_A_WEIGHT = 16


def as_array(tensor: Tensor, dtype: np.dtype[Any]) -> Array:
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        kind = f"{tensor.layout} on {tensor.device}"
        cause = "dense tensors on the CPU, and CUDA's with the target cuda"
        raise ArgumentError(f"refc takes {cause}, but not {kind}")
    if tensor.dtype not in _SHARED_TYPES:
        tensor = tensor.detach().resolve_neg().view(_BY_SIZE[tensor.itemsize])
    array: Array = tensor.numpy(force=True)
    return array.view(dtype)


def as_tensor(array: Array, dtype: torch.dtype) -> Tensor:
    bits = array if array.dtype.kind == "c" else raw(array)
    return torch.from_numpy(bits).view(dtype)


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


class Snapshot:
    """Tells whether some weights still hold what they did.

    PyTorch counts the writes to a tensor, but not those through `.data` or NumPy. For those, the
    bytes are compared: all of a small model's, and a few elements of each weight of a large one.
    """

    def __init__(self, weights: Sequence[Tensor], arrays: Sequence[Array]) -> None:
        self._versions, self._kept = _versions_of(weights), [x.detach() for x in weights]
        is_small = sum(array.nbytes for array in arrays) <= _MOST_COMPARED_BYTES
        self._watched = [array if is_small else _sample_of(array) for array in arrays]
        self._contents = self._read()

    def _read(self) -> list[bytes]:
        return [array.tobytes() for array in self._watched]

    def matches(self, weights: Sequence[Tensor]) -> bool:
        return _versions_of(weights) == self._versions and self._read() == self._contents


def _versions_of(weights: Sequence[Tensor]) -> list[tuple[Any, ...]]:
    """Identifies each weight. A snapshot keeps their memory alive, so no address is reused."""
    return [(x.data_ptr(), x.stride(), x.is_inference() or x._version) for x in weights]


def _sample_of(array: Array) -> Array:
    """Returns a view of a few elements from all over. An odd step seldom stays in one column."""
    in_memory_order = array.transpose(np.argsort(array.strides)[::-1])
    if not in_memory_order.flags.c_contiguous:
        return array
    return in_memory_order.reshape(-1)[:: array.size // _SAMPLES_OF_A_WEIGHT | 1]
