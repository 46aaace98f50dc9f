"""Runs the `cuda` target's source, unchanged, on the CPU, through a C++ compiler.

It is for trying and testing that target. The second device runs blocks and threads in reverse, so
a race shows on one of the two.
"""

import _ctypes
import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from refc.codegen.cache import cached, digest
from refc.codegen.cpu import processors
from refc.elements import Array
from refc.errors import ArtifactError, ExecutionError
from refc.runtime.gpu import cuda_launches
from refc.runtime.gpu.cuda_launches import FlatMemory, Grid, pointer_to, steps_of
from refc.runtime.gpu.device import Copy, Device, Kernel, Launch, Memory, Unavailable

_FLAGS = (
    *("-std=c++17", "-O1", "-w", "-pipe", "-shared", "-fPIC", "-fvisibility=hidden"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions"),
)
# Linking libraries takes a third of the time, and a kernel finds libm's functions in the process.
_KERNEL_FLAGS = ("-DEMULATED_KERNEL", *["-nostdlib", "-lgcc"] * (sys.platform == "linux"))
_ALIGNMENT = 256  # of what cuMemAlloc gives
_RUNNING = threading.Lock()  # the scheduler's state is global


def devices() -> Sequence[Device]:
    if os.name != "posix":
        raise Unavailable("the CUDA emulator needs a POSIX system")
    _compiler()
    return [Emulator(is_reversed=False), Emulator(is_reversed=True)]


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    advice = f"CXX names '{named[0]}', which is not one" if named else "apt-get install g++"
    raise Unavailable(f"the CUDA emulator needs a C++ compiler: {advice}")


def _packaged(name: str) -> bytes:
    return resources.files(__package__).joinpath(name).read_bytes()


def _library(source: bytes, *flags: str) -> ctypes.CDLL:
    source = _packaged("cuda_emulator.h") + source
    has_fma = "avx2" in processors.host_instruction_sets()
    command = [*_compiler(), "-x", "c++", "-", *_FLAGS, *["-mavx2", "-mfma"] * has_fma, *flags]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "library.so")

        def build() -> bytes:
            done = subprocess.run([*command, "-o", path], input=source, capture_output=True)
            if done.returncode:
                log = done.stderr.decode(errors="replace").strip()
                raise ArtifactError(f"{command[0]} cannot compile for the CUDA emulator: {log}")
            return path.read_bytes()

        path.write_bytes(cached(digest(os.uname().machine, *command, source.hex()), build))
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:  # as where the temporary folder is mounted noexec
            raise ArtifactError(f"the CUDA emulator cannot load its code: {error}") from None


@cache
def _scheduler() -> Any:
    launch = _library(_packaged("cuda_emulator.cpp"), "-O2").launch
    pointer, count, flag = ctypes.c_void_p, ctypes.c_uint, ctypes.c_bool
    launch.argtypes, launch.restype = [pointer, count, count, pointer, flag, flag], ctypes.c_char_p
    return launch


class EmulatedKernel:
    def __init__(self, source: bytes, threads: int) -> None:
        trailer = f"\nEMULATE({cuda_launches.KERNEL_NAME})\n".encode()
        library = _library(b"#line 1\n" + source + trailer, *_KERNEL_FLAGS)
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
        self._address = ctypes.addressof(ctypes.c_char.in_dll(library, "emulated"))
        self._threads, self._cooperates = threads, b"__syncthreads" in source or b"asm" in source

    def run(self, blocks: int, parameters: int, is_reversed: bool = False) -> None:
        with _RUNNING:
            fault = _scheduler()(
                self._address, blocks, self._threads, parameters, self._cooperates, is_reversed
            )
        if fault:
            raise ExecutionError(f"a kernel failed on the CUDA emulator: {fault.decode()}")


class _HostBytes(FlatMemory):
    def __init__(self, size: int) -> None:
        if size > 2**60:
            raise MemoryError(f"{size} bytes are too many")
        spacious = np.empty(size + _ALIGNMENT, np.uint8)
        self._bytes = spacious[-spacious.ctypes.data % _ALIGNMENT :][:size]
        self.size, self.pointer = size, self._bytes.ctypes.data

    def write(self, offset: int, source: Array) -> None:
        self._bytes[offset : offset + source.size] = source

    def read(self, offset: int, target: Array) -> None:
        target[:] = self._bytes[offset : offset + target.size]


class Emulator(Device):
    targets = ("cuda",)
    features = (*cuda_launches.FEATURES, "tensor cores")
    threads, shared_bytes = 1024, 48 << 10
    survives_fork = True

    def __init__(self, is_reversed: bool) -> None:
        super().__init__()
        self._is_reversed = is_reversed
        self.name = "CUDA emulated on the CPU" + ", with threads in reverse" * is_reversed

    def allocate(self, size: int) -> Memory:
        return _HostBytes(size)

    def load(self, kernel: Kernel) -> EmulatedKernel:
        cuda_launches.require_room_for_parameters(kernel)
        return EmulatedKernel(kernel.code, kernel.threads)

    def record(self, work: Sequence[Launch | Copy]) -> Callable[[], None]:
        steps = steps_of(work)

        def submit() -> None:
            for step in steps:
                if isinstance(step, Grid):
                    step.launch.kernel.run(step.blocks, step.parameters, self._is_reversed)
                else:
                    ctypes.memmove(pointer_to(step.target), pointer_to(step.source), step.size)

        return submit
