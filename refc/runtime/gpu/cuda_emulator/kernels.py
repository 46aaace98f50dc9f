"""This module compiles one CUDA kernel for the CPU, and runs grids of it."""

import _ctypes
import ctypes
import re
import sys
import threading
import weakref
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from refc.abi.gpu import KERNEL_NAME
from refc.errors import ArtifactError, ExecutionError
from refc.runtime.gpu.cuda_emulator.assembly import without_assembly
from refc.runtime.gpu.cuda_emulator.compiler import built, packaged
from refc.runtime.gpu.cuda_emulator.declarations import in_window

_LIBRARY = (
    *("interface.h", "library.h", "scheduler.cpp", "shared_memory.cpp", "warps.cpp"),
    *("copies.cpp", "scalars.cpp", "products.cpp", "tensor_cores.cpp"),
    *("accesses.cpp", "costs.cpp"),
)
# A kernel finds our library and libm in the process. Linking would take a third of the time.
_LINKING = {"linux": ("-nostdlib", "-lgcc"), "darwin": ("-undefined", "dynamic_lookup")}
# More optimisation would copy or merge the sites of accesses.
_INSTRUMENTED = ("-Og", "-fsanitize=thread", "-DINSTRUMENTED")
_RUNNING = threading.Lock()  # The library's state is global.


class Generation(NamedTuple):
    """A card that the emulator can act as."""

    name: str
    capability: int  # It is 86 for sm_86.
    shared_bytes: int  # A block may have so much.


H100 = Generation("an H100", 90, 227 << 10)
RTX_3090 = Generation("an RTX 3090", 86, 99 << 10)
T4 = Generation("a T4", 75, 64 << 10)


class Grid(NamedTuple):
    blocks: int
    parameters: int  # It is the address of a pointer to each parameter.
    is_reversed: bool = False
    buffers: Sequence[tuple[int, int]] = ()  # Each is a start and a stop.


class Counts(ctypes.Structure):
    """The struct of that name in library.h, as is the next."""

    _fields_ = tuple(
        (name, ctypes.c_double)
        for name in (
            *("wavefronts", "ideal_wavefronts", "loaded_bytes", "loaded_sectors", "stored_bytes"),
            *("stored_sectors", "working_threads", "working_blocks", "work"),
        )
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_void_p) for name in ("kernel", "parameters", "buffers", "counts")],
        *[
            (name, ctypes.c_uint)
            for name in ("buffer_count", "blocks", "first_block", "stop_block")
        ],
        *[(name, ctypes.c_uint) for name in ("threads", "dynamic_bytes", "most_shared_bytes")],
        *[(name, ctypes.c_bool) for name in ("is_instrumented", "cooperates", "is_reversed")],
    )


@cache
def _library() -> ctypes.CDLL:
    library = built(packaged(*_LIBRARY), "-O3", "-fno-trapping-math", mode=ctypes.RTLD_GLOBAL)
    library.refc_emulator_launch.restype = ctypes.c_char_p
    return library


def _as_cpp(source: str, capability: int, is_instrumented: bool) -> str:
    # Most kernels do not ask for the generation, so one build of them serves every device.
    asks = "__CUDA_ARCH__" in source or "__reduce_" in source
    models, source = without_assembly(source, capability)
    source, dynamic_start = in_window(source)
    return (
        f"#define __CUDA_ARCH__ {capability}0\n" * asks
        + packaged("interface.h", "prelude.h", *["instrumented.h"] * is_instrumented)
        + models
        + f'#line 1 "kernel.cu"\n{source}\nEMULATE({KERNEL_NAME}, {dynamic_start})\n'
    )


class EmulatedKernel:
    def __init__(
        self, source: bytes, threads: int, dynamic_bytes: int = 0, generation: Generation = H100
    ) -> None:
        if dynamic_bytes > generation.shared_bytes:
            raise ArtifactError(
                f"a kernel needs {dynamic_bytes} bytes of shared memory, "
                f"but {generation.name} has {generation.shared_bytes}"
            )
        self._source, self._generation = source.decode(errors="replace"), generation
        self.threads, self._dynamic_bytes = threads, dynamic_bytes
        self._cooperates = bool(re.search(r"[_.]sync", self._source))
        self._plain = self._built(is_instrumented=False)

    def run(
        self, grid: Grid, blocks: range, is_checked: bool = False, counts: Counts | None = None
    ) -> None:
        """Runs some of a grid's blocks.

        A checked run faults on an access outside the grid's buffers or the block's shared memory,
        and can add what the accesses cost to `counts`.
        """
        spans = np.array(grid.buffers, np.uint64)
        launch = _Launch(
            kernel=self._instrumented if is_checked else self._plain,
            parameters=grid.parameters,
            buffers=spans.ctypes.data,
            counts=None if counts is None else ctypes.addressof(counts),
            buffer_count=len(spans),
            blocks=grid.blocks,
            first_block=blocks.start,
            stop_block=blocks.stop,
            threads=self.threads,
            dynamic_bytes=self._dynamic_bytes,
            most_shared_bytes=self._generation.shared_bytes,
            is_instrumented=is_checked,
            cooperates=self._cooperates,
            is_reversed=grid.is_reversed,
        )
        with _RUNNING:
            if fault := _library().refc_emulator_launch(ctypes.byref(launch)):
                raise ExecutionError(f"a kernel failed on the CUDA emulator: {fault.decode()}")

    @cached_property
    def _instrumented(self) -> int:
        return self._built(is_instrumented=True)

    def _built(self, is_instrumented: bool) -> int:
        with _RUNNING:
            _library()
        source = _as_cpp(self._source, self._generation.capability, is_instrumented)
        flags = _INSTRUMENTED if is_instrumented else ("-O1",)
        code = built(source, *flags, *_LINKING.get(sys.platform, ()))
        weakref.finalize(self, _ctypes.dlclose, code._handle).atexit = False
        return ctypes.addressof(ctypes.c_char.in_dll(code, "emulated"))
