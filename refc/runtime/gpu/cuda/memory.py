"""This module holds a CUDA device's memory, ours or borrowed, and lends it through DLPack."""

import sys
from collections.abc import Callable
from typing import Any

from refc.elements import Array
from refc.runtime.gpu import dlpack
from refc.runtime.gpu.cuda.context import LEGACY_STREAM, Context
from refc.runtime.gpu.cuda.pool import Pool
from refc.runtime.gpu.cuda.staging import Staging
from refc.runtime.gpu.cuda_launches import FlatMemory
from refc.runtime.gpu.device import Address, Copy, Kernel, PooledDevice

_NO_ORDER = -1  # A DLPack consumer gives this stream if it sees to the order itself.


class CudaDeviceBase(PooledDevice):
    """The part of a CUDA device that its memory refers back to. `CudaDevice` adds the rest."""

    def __init__(self, context: Context, ordinal: int) -> None:
        super().__init__()
        self.context, self.ordinal = context, ordinal
        self.pool, self.staging = Pool(context), Staging(context)
        self._own_kernels: dict[Kernel, Any] = {}

    def allocate(self, size: int) -> "Pooled":
        if size > 2**60:
            raise MemoryError(f"{size} bytes are too many")
        return Pooled(self, self.pool.take(size), size)

    def own_kernel(self, kernel: Kernel) -> Any:
        """Loads one of the driver's own kernels, which then stays loaded."""
        if kernel not in self._own_kernels:
            self._own_kernels[kernel] = self.load(kernel)
        return self._own_kernels[kernel]


class CudaMemory(FlatMemory):
    was_lent = False

    def __init__(self, device: CudaDeviceBase, pointer: int, size: int) -> None:
        self._device, self.pointer, self.size = device, pointer, size

    @property
    def extent(self) -> tuple[int, int]:
        return self.pointer, self.size

    def write(self, offset: int, source: Array) -> None:
        self._device.staging.write(self.pointer + offset, source)

    def read(self, offset: int, target: Array) -> None:
        self._device.staging.read(self.pointer + offset, target)

    def dlpack_device(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device.ordinal

    def dlpack(self, owner: Any, **request: Any) -> Any:
        """Lends the memory. The consumer's stream waits for the values, and the host does not."""
        wanted, version = request.get("dl_device"), request.get("max_version")
        if wanted == (dlpack.CPU, 0) and request.get("copy") is not False:
            return dlpack.of_array(owner.to_host(), max_version=version)
        if wanted not in (None, self.dlpack_device()):
            raise BufferError(f"this memory cannot be shared with the DLPack device {wanted}")
        memory, device, stream = self, self._device, request.get("stream")
        with device.lock:
            if request.get("copy") or (request.get("copy") is None and not self.is_writable):
                memory = device.allocate(self.size)
                device.record([Copy(Address(self, 0), Address(memory, 0), self.size)])()
            elif not self.is_writable:
                raise BufferError("this memory belongs to an array that must not change")
            if stream != _NO_ORDER:
                device.context.order(LEGACY_STREAM, stream or LEGACY_STREAM)
        memory.was_lent = True
        place = self.dlpack_device()
        return dlpack.capsule(memory.pointer, owner.shape, owner.dtype, place, version, memory)


class Pooled(CudaMemory):
    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():  # At exit the globals of every module may be gone, `sys` among them.
            self._device.pool.give(self.pointer, self.size, self.was_lent)


class Borrowed(CudaMemory):
    """The memory of `owner`. Unless it is held, a stream that follows our queue reuses it."""

    is_borrowed = True

    def __init__(self, device: CudaDeviceBase, pointer: int, size: int, owner: Any) -> None:
        self._device, self.pointer, self.size, self.owner = device, pointer, size, owner

    def hold(self) -> None:
        self._hold = _Hold(self._device.context, self.owner)


class _Hold:
    """An object that, once it is dropped, keeps `owner` until the work in the queue is done."""

    def __init__(self, context: Context, owner: Any) -> None:
        self._context, self._keep = context, lambda: owner

    def __del__(self) -> None:
        self._context.retire(self._keep)
