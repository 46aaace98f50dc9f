"""This module drives OpenCL devices. They load OpenCL C, and SPIR-V if they take it."""

import struct
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from refc.abi.gpu import KERNEL_NAME
from refc.elements import Array
from refc.errors import ArtifactError, Error, ExecutionError
from refc.runtime.gpu.device import Address, Copy, Device, Kernel, Launch, Memory, Unavailable
from refc.runtime.gpu.opencl import pocl
from refc.runtime.gpu.opencl.routines import with_routines

_ROUNDING = "-cl-fp32-correctly-rounded-divide-sqrt"
# Older artifacts test this macro, and have no place for the routines.
_ROUNDING_THROUGH_F64 = "-DREFC_ROUND_THROUGH_F64"
_MOST_IN_FLIGHT = 8  # It bounds the submissions, so that a long loop cannot fill the host's memory.
_LONG = struct.Struct("=q")


def devices() -> Sequence[Device]:
    try:
        import pyopencl as cl
    except ImportError:
        raise Unavailable("OpenCL needs pyopencl: pip install pyopencl") from None
    found = []
    with suppress(cl.Error):  # The loader fails if there is no platform.
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # A platform fails if it has no device.
                found += [device for device in platform.get_devices() if _is_usable(device)]
    if not found:
        raise Unavailable(
            "no OpenCL 1.2 device was found; install your GPU's driver, or for the CPU: "
            "apt-get install pocl-opencl-icd"
        )
    found.sort(key=lambda device: not device.type & cl.device_type.GPU)
    return [OpenCLDevice(cl, device) for device in found]


def _is_usable(device: Any) -> bool:
    """Rules out old devices, and the embedded profile, which lacks i64 and IEEE arithmetic."""
    is_old = device.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
    is_whole = device.profile == "FULL_PROFILE" and device.compiler_available
    return bool(device.available and device.endian_little and is_whole and not is_old)


class _Buffer(Memory):
    def __init__(self, device: "OpenCLDevice", size: int) -> None:
        self._device, self.size = device, size
        with device.reporting():
            self.buffer = device.cl.Buffer(device.context, device.cl.mem_flags.READ_WRITE, size)

    def write(self, offset: int, source: Array) -> None:
        with self._device.reporting():
            self._device.cl.enqueue_copy(self._device.queue, self.buffer, source, dst_offset=offset)

    def read(self, offset: int, target: Array) -> None:
        with self._device.reporting():
            self._device.cl.enqueue_copy(self._device.queue, target, self.buffer, src_offset=offset)


def _buffer(address: Address) -> Any:
    assert isinstance(address.memory, _Buffer)
    return address.memory.buffer


class OpenCLDevice(Device):
    def __init__(self, cl: Any, device: Any) -> None:
        super().__init__()
        self.cl, self._device, self.name = cl, device, device.name.strip()
        self.threads = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.shared_bytes = device.local_mem_size
        has_f64 = "cl_khr_fp64" in device.extensions.split()
        self.features = {"i64", "8-bit storage", "16-bit storage", *["f64"] * has_f64}
        config, floats = device.single_fp_config, cl.device_fp_config
        self._has_subnormals = bool(config & floats.DENORM)
        self._rounds_correctly = bool(config & floats.CORRECTLY_ROUNDED_DIVIDE_SQRT)
        self.targets = ["opencl", *["opencl-spirv"] * self._takes_spirv()]
        self._is_pocl = device.platform.name == pocl.PLATFORM
        self._in_flight: deque[Any] = deque()

    def _takes_spirv(self) -> bool:
        """Returns whether it suits our SPIR-V, which needs 64-bit addresses and exact f32."""
        with suppress(self.cl.Error, AttributeError):  # The query fails before OpenCL 2.1.
            is_suited = (
                self._device.address_bits == 64 and self._rounds_correctly and self._has_subnormals
            )
            return bool(is_suited and "SPIR-V" in self._device.il_version)
        return False

    @cached_property
    def context(self) -> Any:
        return self.cl.Context([self._device])

    @cached_property
    def queue(self) -> Any:
        return self.cl.CommandQueue(self.context)

    @contextmanager
    def reporting(self, kind: type[Error] = ExecutionError) -> Iterator[None]:
        try:
            yield
        # A buffer may get its memory only when it is first used.
        except self.cl.MemoryError as error:
            raise MemoryError(f"{self.name} is out of memory: {error}") from None
        except self.cl.Error as error:
            raise kind(f"OpenCL failed on {self.name}: {error}") from None

    def allocate(self, size: int) -> Memory:
        if size > (limit := self._device.max_mem_alloc_size):
            raise MemoryError(f"a buffer needs {size} bytes, but {self.name} allows {limit}")
        return _Buffer(self, size)

    def load(self, kernel: Kernel) -> tuple[Any, int]:
        pointers = sum(kernel.is_pointer)
        size = 8 * (len(kernel.is_pointer) + pointers)
        if size > (limit := self._device.max_parameter_size):
            raise ArtifactError(
                f"a kernel's arguments, {pointers} of them buffers, take {size} bytes, "
                f"but {self.name} allows {limit}"
            )
        with self.reporting(ArtifactError):
            built = self.cl.Kernel(self._build(kernel), KERNEL_NAME)
            query = self.cl.kernel_work_group_info.WORK_GROUP_SIZE
            most = built.get_work_group_info(query, self._device)
        if kernel.threads > most:
            raise ArtifactError(
                f"a workgroup needs {kernel.threads} threads, but {self.name} runs that kernel "
                f"on at most {most}"
            )
        return built, kernel.threads

    def _source(self, kernel: Kernel) -> str:
        source = kernel.code.decode(errors="replace")
        if self._has_subnormals and self._rounds_correctly:
            return source
        try:
            return with_routines(source, flushes=not self._has_subnormals)
        except ValueError as error:
            message = f"{self.name} flushes subnormals, and a kernel cannot be made to keep them"
            raise ArtifactError(f"{message}: {error}") from None

    def _build(self, kernel: Kernel) -> Any:
        options = ["-w", _ROUNDING if self._rounds_correctly else _ROUNDING_THROUGH_F64]
        with warnings.catch_warnings(action="ignore", category=self.cl.CompilerWarning):
            if kernel.target == "opencl-spirv":
                return self.cl.Program(self.context, kernel.code).build([_ROUNDING])
            source = self._source(kernel)
            if self._is_pocl:
                with suppress(self.cl.Error):  # Another release may arrange its headers otherwise.
                    program = self.cl.Program(self.context, pocl.DECLARATIONS + source)
                    return program.build([*options, pocl.SKIP_HEADER])
            return self.cl.Program(self.context, source).build(options)

    def record(self, work: Sequence[Launch | Copy]) -> Callable[[], None]:
        steps = [self._launch(x) if isinstance(x, Launch) else self._copy(x) for x in work]

        def submit() -> None:
            with self.reporting():
                for step in steps:
                    event = step()
                self.queue.flush()
                self._in_flight.append(event)
                if len(self._in_flight) > _MOST_IN_FLIGHT:
                    self._in_flight.popleft().wait()

        return submit

    def _launch(self, launch: Launch) -> Callable[[], Any]:
        kernel, threads = launch.kernel
        if launch.tasks * threads >= 2**self._device.address_bits:
            raise ExecutionError(f"{self.name} cannot count {launch.tasks} workgroups' threads")
        values = []
        for argument in launch.arguments:
            if isinstance(argument, Address):
                values += [_buffer(argument), _LONG.pack(argument.offset)]
            else:
                values.append(_LONG.pack(argument))

        def step() -> Any:
            for position, value in enumerate(values):
                kernel.set_arg(position, value)
            sizes = (launch.tasks * threads,), (threads,)
            return self.cl.enqueue_nd_range_kernel(self.queue, kernel, *sizes)

        return step

    def _copy(self, copy: Copy) -> Callable[[], Any]:
        return lambda: self.cl.enqueue_copy(
            self.queue,
            _buffer(copy.target),
            _buffer(copy.source),
            byte_count=copy.size,
            src_offset=copy.source.offset,
            dst_offset=copy.target.offset,
        )
