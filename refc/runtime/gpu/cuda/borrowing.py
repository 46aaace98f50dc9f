"""This module wraps other libraries' CUDA tensors as `DeviceArray`s, with no copy if it can.

Any library's come through DLPack. PyTorch's are asked for their address directly, as a capsule
takes longer to make than a kernel does to launch.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from refc.elements import NAMES
from refc.errors import ArgumentError, ExecutionError
from refc.runtime.gpu import dlpack
from refc.runtime.gpu.arrays import DeviceArray
from refc.runtime.gpu.cuda import copies
from refc.runtime.gpu.cuda.context import LEGACY_STREAM
from refc.runtime.gpu.cuda.memory import Borrowed, CudaDeviceBase
from refc.runtime.gpu.device import Address, Launch

_ALIGNMENT = 64  # `Memory` promises this to kernels.


class Loans:
    """The tensors that one call borrows. `device_of` finds a device by its ordinal."""

    def __init__(
        self, values: Sequence[Any], device_of: Callable[[int], CudaDeviceBase], lasts: bool
    ) -> None:
        self._values, self._device_of, self._lasts = values, device_of, lasts
        self._torch: Any = sys.modules.get("torch")
        self._followed: dict[int, CudaDeviceBase] = {}  # Their queues wait for PyTorch's stream.
        # These are the owners' other streams.
        self._to_follow: set[tuple[CudaDeviceBase, int]] = set()
        self._to_finish: set[CudaDeviceBase] = set()

    def __enter__(self) -> list[Any]:
        tensor = self._torch.Tensor if self._torch else ()
        return [self._of_torch(x) if isinstance(x, tensor) else self._of(x) for x in self._values]

    def __exit__(self, *exception: object) -> None:
        """Makes each owner's stream wait for our work, as it may overwrite its tensor at once."""
        for device, stream in self._to_follow:
            with device.lock:
                device.context.order(LEGACY_STREAM, stream)
        for device in self._to_finish:
            with device.lock:
                device.context.finish()

    def _of(self, value: Any) -> Any:
        if (ordinal := dlpack.cuda_ordinal_of(value)) is None or type(value) is DeviceArray:
            return value
        device = self._device_of(ordinal)
        try:
            view = dlpack.view_of(value, LEGACY_STREAM)
        # So it is for int4, and for TensorFlow's tensors.
        except (BufferError, RuntimeError) as error:
            if not hasattr(value, "__array__"):
                raise ArgumentError(f"a {type(value).__name__} cannot be shared: {error}") from None
            return np.asarray(value)
        size = math.prod(view.shape) * view.dtype.itemsize
        memory, is_jax = (
            Borrowed(device, view.pointer, size, view.owner),
            _is(value, "jax", "Array"),
        )
        memory.is_writable = view.is_writable and not is_jax
        if _is(value, "cupy", "ndarray"):
            self._to_follow.add((device, sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr))
        if self._lasts or not (is_jax or _is(value, "cupy", "ndarray")):
            memory.hold()
        elif is_jax:  # JAX refuses to donate an array that is lent, so the loan ends with the call.
            self._to_finish.add(device)
        return _array(device, memory, view.shape, view.strides, view.dtype)

    def _of_torch(self, tensor: Any) -> Any:
        if not tensor.is_cuda:
            return tensor
        if tensor.layout is not self._torch.strided:
            raise ArgumentError(f"refc takes dense tensors, not {tensor.layout}")
        if tensor.is_neg() or tensor.is_conj():
            # That is work on PyTorch's stream, which the queue must wait for again.
            tensor = tensor.detach().resolve_neg().resolve_conj()
            self._followed.clear()
        ordinal, dtype = tensor.get_device(), _dtype_of(tensor.dtype)
        device = self._followed.get(ordinal) or self._follow_torch(ordinal)
        # The tensor's own `data` may be replaced.
        owner = tensor.detach() if self._lasts else tensor
        memory = Borrowed(device, tensor.data_ptr(), tensor.nbytes, owner)
        if self._lasts:
            memory.hold()
        if tensor.requires_grad:  # Autograd would not know of a write.
            memory.is_writable = False
        strides = None if tensor.is_contiguous() else [n * dtype.itemsize for n in tensor.stride()]
        return _array(device, memory, tuple(tensor.shape), strides, dtype)

    def for_result(self, tensor: Any) -> Borrowed:
        """Borrows a tensor that PyTorch has just allocated on its current stream."""
        # That stream may have used the memory since the queue last waited for it.
        device = self._follow_torch(tensor.get_device())
        return Borrowed(device, tensor.data_ptr(), tensor.nbytes, tensor)

    def _follow_torch(self, ordinal: int) -> CudaDeviceBase:
        """Makes a device's queue wait for PyTorch's current stream, and returns the device."""
        device, stream = self._device_of(ordinal), self._torch._C._cuda_getCurrentRawStream(ordinal)
        if stream > LEGACY_STREAM:
            if self._torch.cuda.is_current_stream_capturing():
                raise ExecutionError("a call cannot be captured in a CUDA graph; it makes its own")
            with device.lock:
                device.context.order(stream, LEGACY_STREAM)
            self._to_follow.add((device, stream))
        self._followed[ordinal] = device
        return device


def _is(value: Any, library: str, name: str) -> bool:
    """Returns whether the value is of that library's class, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


@cache
def _dtype_of(torch_dtype: Any) -> np.dtype[Any]:
    name = str(torch_dtype).removeprefix("torch.")
    found = getattr(np, name, None) or getattr(import_module("ml_dtypes"), name, None)
    if found is None or np.dtype(found) not in NAMES:
        raise ArgumentError(f"a device cannot hold a tensor of {torch_dtype}")
    dtype: np.dtype[Any] = np.dtype(found)
    return dtype


def _array(
    device: CudaDeviceBase,
    memory: Borrowed,
    shape: tuple[int, ...],
    strides: Sequence[int] | None,
    dtype: np.dtype[Any],
) -> DeviceArray:
    """Returns an array over `memory` if that is dense and aligned, and else over a copy."""
    if memory.size and not memory.pointer % _ALIGNMENT and strides is None:
        return DeviceArray(device, memory, shape, dtype)
    with device.lock:
        packed = device.allocate(max(memory.size, 1))
        if memory.size:
            given = shape if strides else [math.prod(shape)]
            steps = strides or [dtype.itemsize]
            width, dimensions = copies.in_words(memory.pointer, given, steps, dtype.itemsize)
            count, sizes = memory.size // width, [n for pair in dimensions for n in pair]
            kernel = device.own_kernel(copies.gather(len(dimensions), width))
            addresses = Address(memory, 0), Address(packed, 0)
            arguments: tuple[Any, ...] = (*addresses, count, *sizes)
            device.record([Launch(kernel, -(-count // copies.THREADS), arguments)])()
    return DeviceArray(device, packed, shape, dtype)
