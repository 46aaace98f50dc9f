"""This module defines the emulated devices.

The second runs blocks and threads in reverse, so that a race shows on one of the first two. The
next two act as older cards, and the last checks every address.
"""

import ctypes
import os
from collections.abc import Callable, Sequence

import numpy as np

from refc.elements import Array
from refc.runtime.gpu import cuda_launches
from refc.runtime.gpu.cuda_emulator import kernels
from refc.runtime.gpu.cuda_emulator.compiler import compiler
from refc.runtime.gpu.cuda_emulator.kernels import H100, EmulatedKernel, Generation, Grid
from refc.runtime.gpu.cuda_emulator.sampling import counted, counting
from refc.runtime.gpu.cuda_launches import FlatMemory, grids_of, pointer_to
from refc.runtime.gpu.device import Address, Copy, Device, Kernel, Launch, Memory, Unavailable

_ALIGNMENT = 256  # It is the alignment of what cuMemAlloc returns.


def devices() -> Sequence[Device]:
    if os.name != "posix":
        raise Unavailable("the CUDA emulator needs a POSIX system")
    compiler()
    return [
        Emulator(H100),
        Emulator(H100, is_reversed=True),
        Emulator(kernels.RTX_3090),
        Emulator(kernels.T4),
        Emulator(H100, checks_bounds=True),
    ]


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
    threads = 1024
    survives_fork = True

    def __init__(
        self, generation: Generation, is_reversed: bool = False, checks_bounds: bool = False
    ) -> None:
        super().__init__()
        self._generation, self._is_reversed = generation, is_reversed
        self._checks_bounds = checks_bounds
        self.name = f"CUDA emulated on the CPU, as {generation.name}"
        self.name += (
            ", with threads in reverse" * is_reversed + ", with bounds checks" * checks_bounds
        )
        self.features = cuda_launches.features_of(generation.capability)
        self.shared_bytes = generation.shared_bytes

    def allocate(self, size: int) -> Memory:
        return _HostBytes(size)

    def load(self, kernel: Kernel) -> EmulatedKernel:
        cuda_launches.require_room_for_parameters(kernel)
        dynamic_bytes = cuda_launches.dynamic_shared_bytes(kernel)
        return EmulatedKernel(kernel.code, kernel.threads, dynamic_bytes, self._generation)

    def record(self, work: Sequence[Launch | Copy]) -> Callable[[], None]:
        steps = tuple(work)

        def submit() -> None:
            for step in steps:
                if isinstance(step, Copy):
                    ctypes.memmove(pointer_to(step.target), pointer_to(step.source), step.size)
                else:
                    for first_task, blocks in grids_of(step.tasks):
                        self._run(step, first_task, blocks)

        return submit

    def _run(self, launch: Launch, first_task: int, blocks: int) -> None:
        words = [pointer_to(x) if isinstance(x, Address) else x % 2**64 for x in launch.arguments]
        values = np.array([first_task, *words], np.uint64)
        pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
        memories = {x.memory for x in launch.arguments if isinstance(x, Address)}
        buffers = [(x.pointer, x.pointer + x.size) for x in memories if isinstance(x, FlatMemory)]
        grid = Grid(blocks, pointers.ctypes.data, self._is_reversed, buffers)
        if asked := counting.get():
            asked.report(counted(launch.kernel, grid, asked.may_skip))
        else:
            launch.kernel.run(grid, range(blocks), self._checks_bounds)
