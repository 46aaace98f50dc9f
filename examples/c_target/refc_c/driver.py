"""Builds each kernel with the system's C compiler, and calls it in this process."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from refc import ArtifactError
from refc.codegen.cache import cached, digest
from refc.runtime.gpu.device import Address, Copy, Device, Kernel, Launch, Memory, Unavailable

_FLAGS = (
    *("-std=c99", "-O1", "-pipe", "-shared", "-fPIC"),
    "-ffp-contract=off",  # A product and a sum each round, unless the kernel says fma.
    "-fno-strict-aliasing",  # Kernels view the same bytes as several types.
)
_ALIGNMENT = 64


def devices() -> Sequence[Device]:
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise Unavailable(f"there is no C compiler '{compiler[0]}': apt-get install gcc, or set CC")
    return [Host(compiler)]


class Bytes(Memory):
    def __init__(self, size: int) -> None:
        spacious = np.empty(size + _ALIGNMENT, np.uint8)
        self.array = spacious[-spacious.ctypes.data % _ALIGNMENT :][:size]
        self.size = size

    def write(self, offset: int, source: np.ndarray) -> None:
        self.array[offset : offset + source.size] = source

    def read(self, offset: int, target: np.ndarray) -> None:
        target[:] = self.array[offset : offset + target.size]


class Host(Device):
    targets = ("c",)
    features = ("f64", "i64", "8-bit storage", "16-bit storage")
    threads, shared_bytes = 1, 32 << 10
    survives_fork = True

    def __init__(self, compiler: list[str]) -> None:
        super().__init__()
        self.name = f"plain C, built by {compiler[0]}"
        self._command = [*compiler, *_FLAGS, "-x", "c", "-", "-lm"]

    def allocate(self, size: int) -> Memory:
        return Bytes(size)

    def load(self, kernel: Kernel) -> ctypes.CDLL:
        key = digest(platform.platform(), *self._command, kernel.code.decode())
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{key}.so")
            path.write_bytes(cached(key, lambda: self._build(kernel.code, path)))
            return ctypes.CDLL(str(path))

    def _build(self, source: bytes, path: Path) -> bytes:
        done = subprocess.run([*self._command, "-o", path], input=source, capture_output=True)
        if done.returncode:
            log = done.stderr.decode(errors="replace")
            raise ArtifactError(f"{self._command[0]} cannot compile a kernel:\n{log}")
        return path.read_bytes()

    def record(self, work: Sequence[Launch | Copy]) -> Callable[[], None]:
        """Work is done as it is submitted, so a read never has to wait."""
        steps = [(item, _step(item)) for item in work]  # Each item keeps its memory alive.

        def submit() -> None:
            for _, step in steps:
                step()

        return submit


def _step(item: Launch | Copy) -> Callable[[], object]:
    if isinstance(item, Copy):
        return partial(ctypes.memmove, _pointer(item.target), _pointer(item.source), item.size)
    words = [_pointer(x) if isinstance(x, Address) else x for x in item.arguments]
    arguments = (ctypes.c_int64 * len(words))(*words)
    return partial(item.kernel.launch, ctypes.c_int64(item.tasks), arguments)


def _pointer(address: Address) -> int:
    return address.memory.array.ctypes.data + address.offset
