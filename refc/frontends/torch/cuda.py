"""Traces graphs of CUDA tensors to ops that refc knows, and runs them without a copy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from refc.errors import ArgumentError
from refc.frontends.torch.tensors import as_tensor
from refc.runtime.gpu.arrays import DeviceArray
from refc.runtime.gpu.cuda.device import CudaDevice
from refc.runtime.gpu.cuda.memory import Borrowed
from refc.runtime.gpu.device import Memory
from refc.runtime.replay.gpu import RESULT_MEMORY


@contextmanager
def portable_ops(values: Iterable[Any]) -> Iterator[None]:
    """Keeps PyTorch from tracing CUDA tensors to cuDNN's ops, or to an attention with no rule."""
    if not (tensors := [x for x in values if isinstance(x, Tensor) and x.is_cuda]):
        yield
        return
    # Only the plain attention has gradients in simpler ops that remember what dropout dropped.
    is_training = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    fused = [] if is_training else [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        with sdpa_kernel([*fused, SDPBackend.MATH]):
            yield
    finally:
        torch.backends.cudnn.enabled = before


def gpu_of(graph: fx.Graph) -> int | None:
    """Returns the ordinal of the GPU that holds the graph's tensors, if any is on one."""
    values = tree_leaves([node.meta.get("val") for node in graph.nodes])
    ordinals = {x.device.index or 0 for x in values if isinstance(x, Tensor) and x.is_cuda}
    if len(ordinals) > 1:
        raise ArgumentError(f"a graph's tensors must be on one GPU, not on {sorted(ordinals)}")
    return min(ordinals, default=None)


class _ResultType(NamedTuple):
    dtype: torch.dtype
    place: torch.device
    is_cuda: bool


class Calls:
    """Calls a compiled graph on one GPU. `outputs` are the examples of its results.

    PyTorch allocates the results, so they are tensors like any other, and count as its memory.
    """

    def __init__(self, device: CudaDevice, outputs: Sequence[Any]) -> None:
        self._device = device
        self._result_types = [
            _ResultType(x.dtype, x.device, x.is_cuda) if isinstance(x, Tensor) else None
            for x in outputs
        ]

    def __call__(self, run: Callable[..., Sequence[Any]], arguments: Sequence[Any]) -> list[Any]:
        loans, made = self._device.borrowed(arguments), dict[int, Tensor]()

        def result_memory(position: int, size: int) -> Memory:
            if not ((kind := self._result_types[position]) and kind.is_cuda):
                return self._device.allocate(size)
            dtype, place, _ = kind
            made[position] = torch.empty(-(-size // dtype.itemsize), dtype=dtype, device=place)
            return loans.for_result(made[position])

        with loans as arrays:
            before = RESULT_MEMORY.set(result_memory)
            try:
                results = run(*arrays)
            finally:
                RESULT_MEMORY.reset(before)
        return [
            made[n].resize_(result.shape) if n in made else _output(result, kind)
            for n, (result, kind) in enumerate(zip(results, self._result_types, strict=True))
        ]


def _output(result: Any, kind: _ResultType | None) -> Any:
    """Converts a result that PyTorch did not allocate: a number, a CPU tensor or an argument."""
    if kind is None:
        return np.asarray(result).item()
    if not (isinstance(result, DeviceArray) and kind.is_cuda):
        return as_tensor(np.asarray(result), kind.dtype).to(kind.place)
    if isinstance(result.memory, Borrowed):
        return result.memory.owner.detach()
    return torch.from_dlpack(result)  # This is the dense copy of a strided argument.
