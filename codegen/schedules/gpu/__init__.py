"""The schedules that all GPU targets share, and the order in which they are tried.

A kernel runs as a grid of *workgroups* (CUDA's thread blocks), each of which is one task. The
threads of a workgroup share memory and meet at barriers, and those of a *subgroup* (a warp) can
also exchange registers. Workgroups cannot wait for each other, so a kernel that needs a barrier
across the device is launched several times, and each launch is a *round*.

Read `elementwise.py` first: it is the simplest schedule, and the others build on what it uses.
"""

from typing import Any

from refc.codegen.builder import KernelModule
from refc.codegen.choices import Choices
from refc.codegen.machine import Gpu
from refc.codegen.schedules.gpu import (
    attention,
    contraction,
    elementwise,
    reduction,
    rows,
    scan,
    sequence,
    small_matrices,
    sort,
    transposition,
)
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.scatter import by_atomics, by_sorting
from refc.codegen.schedules.selection import Schedule, emit_first_match
from refc.dialects import flow

SCHEDULES: tuple[Schedule[GpuDispatch, Any], ...] = (
    sequence.SCHEDULE,
    sort.SCHEDULE,
    small_matrices.SCHEDULE,
    scan.SCHEDULE,
    attention.SCHEDULE,
    rows.SCHEDULE,
    contraction.SCHEDULE,
    reduction.SCHEDULE,
    by_atomics.SCHEDULE,
    transposition.SCHEDULE,
    by_sorting.SCHEDULE,
    elementwise.SCHEDULE,
)


def schedule(
    executable: flow.Executable, name: str, module: KernelModule, gpu: Gpu, choices: Choices
) -> None:
    """Adds the executable's kernel to `module`, under `name`."""
    dispatch = GpuDispatch(executable, module, gpu, choices)
    emit_first_match(dispatch, SCHEDULES)
    dispatch.finish(name)
