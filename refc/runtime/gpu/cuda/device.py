"""This module finds the CUDA devices, and puts the parts of the driver together."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib import import_module
from typing import Any

from refc.errors import ArgumentError, ArtifactError, Error
from refc.runtime.gpu import cuda_launches, dlpack
from refc.runtime.gpu.cuda import copies, nvrtc, overlap
from refc.runtime.gpu.cuda.borrowing import Loans
from refc.runtime.gpu.cuda.context import Context, call
from refc.runtime.gpu.cuda.memory import CudaDeviceBase
from refc.runtime.gpu.cuda.recording import Function, Recording
from refc.runtime.gpu.cuda.staging import usable_threads
from refc.runtime.gpu.cuda.stopwatch import PAUSE, Stopwatch
from refc.runtime.gpu.device import Copy, Kernel, Launch, Memory, Unavailable

_INSTEAD = "install NVIDIA's driver, or try the device cuda-emulator"


def devices() -> Sequence["CudaDevice"]:
    try:
        major, _ = nvrtc.version()
    except Error as error:
        raise Unavailable(error.message) from None
    api = import_module("cuda.bindings.driver")
    try:
        call(api, "cuInit", 0)
        supported = call(api, "cuDriverGetVersion") // 1000
        found = [CudaDevice(api, n) for n in range(call(api, "cuDeviceGetCount"))]
    except RuntimeError:  # The bindings did not find libcuda, or a function in it.
        raise Unavailable(f"no CUDA driver was found; {_INSTEAD}") from None
    except Error as error:
        raise Unavailable(f"{error.message}; {_INSTEAD}") from None
    if supported < major:
        raise Unavailable(f"NVIDIA's driver is for CUDA {supported}; install one for CUDA {major}")
    if not (usable := [device for device in found if device.architecture]):
        raise Unavailable(f"no GPU that CUDA {major} supports was found; try cuda-emulator")
    for device in usable:
        device.peers = {other.ordinal: other for other in usable}
    return usable


class CudaDevice(CudaDeviceBase):
    targets = ("cuda",)

    def __init__(self, api: Any, ordinal: int) -> None:
        device = call(api, "cuDeviceGet", ordinal)
        context = Context(api, device)
        super().__init__(context, ordinal)
        self.peers = {ordinal: self}
        self.name = call(api, "cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        self.threads = context.attribute("MAX_THREADS_PER_BLOCK")
        self.shared_bytes = context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        major, minor = (context.attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        capability = 10 * major + minor
        self.architecture = nvrtc.architecture_for(capability)
        self.features = cuda_launches.features_of(capability)
        self._overlaps = capability >= overlap.FIRST_CAPABILITY

    def wait_until_done(self, memory: Memory) -> None:
        self.context.finish()

    def timed(self, submit: Callable[[], None]) -> float:
        return self._stopwatch.seconds_of(submit)

    @cached_property
    def _stopwatch(self) -> Stopwatch:
        return Stopwatch(self.context, self.own_kernel(PAUSE))

    def load(self, kernel: Kernel) -> Function:
        return self.load_all([kernel])[0]

    def load_all(self, kernels: Sequence[Kernel]) -> list[Function]:
        """Compiles a kernel on each core, which works because NVRTC releases the GIL."""
        for kernel in kernels:
            cuda_launches.require_room_for_parameters(kernel)
        count = min(len(kernels), usable_threads())
        threads = ThreadPoolExecutor(max(count, 1), "refc-nvrtc")
        try:
            images = (threads.map if count > 1 else map)(self._image, kernels)
            return [Function(self.context, *pair) for pair in zip(images, kernels, strict=True)]
        except Error as error:
            raise ArtifactError(f"{self.name} cannot load a kernel: {error.message}") from None
        finally:
            threads.shutdown(cancel_futures=True)

    def _image(self, kernel: Kernel) -> bytes:
        assert self.architecture
        code = overlap.with_wait(kernel.code) if self._overlaps else kernel.code
        return nvrtc.image(code, self.architecture)

    def record_open(self, work: Sequence[Launch | Copy]) -> Callable[[Sequence[Memory]], None]:
        launches = [self._copy(x) if isinstance(x, Copy) else x for x in work]
        return Recording(self.context, launches, self._overlaps)

    def _copy(self, copy: Copy) -> Launch:
        tasks = -(-copy.size // copies.BYTES_A_TASK)
        return Launch(self.own_kernel(copies.COPY), tasks, tuple(copy))

    def can_borrow(self, value: Any) -> bool:
        return dlpack.cuda_ordinal_of(value) is not None

    def borrowed(self, values: Sequence[Any], lasts: bool = False) -> Loans:
        return Loans(values, self._peer, lasts)

    def _peer(self, ordinal: int) -> "CudaDevice":
        if ordinal not in self.peers:
            raise ArgumentError(f"a tensor is on CUDA's device {ordinal}, which refc cannot use")
        return self.peers[ordinal]
