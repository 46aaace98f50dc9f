"""This package holds the CPU's schedules, and lists them in the order in which they are tried.

To add a schedule, write one file in the shape that `selection.py` describes, and list it here.
"""

from collections.abc import Collection
from typing import Any

from refc.codegen.builder import KernelModule
from refc.codegen.choices import Choices
from refc.codegen.machine import Cpu
from refc.codegen.schedules.cpu import (
    attention,
    bands,
    columns,
    contraction,
    fft,
    flash_attention,
    loops,
    rows,
    scan,
    scatter,
    segments,
    sequence,
    siblings,
    small_matrices,
    sort,
    staged_scatter,
    transposition,
    windows,
    winograd,
)
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.selection import Schedule, emit_first_match
from refc.dialects import flow
from refc.lowering.stream.pack_weights import Panels

SCHEDULES: tuple[Schedule[CpuDispatch, Any], ...] = (
    sequence.SCHEDULE,
    sort.SCHEDULE,
    fft.SCHEDULE,
    small_matrices.SCHEDULE,
    scan.SCHEDULE,
    flash_attention.SCHEDULE,
    attention.SCHEDULE,
    bands.SCHEDULE,
    siblings.SCHEDULE,
    rows.SCHEDULE,
    winograd.SCHEDULE,
    windows.SCHEDULE,
    columns.SCHEDULE,
    contraction.SCHEDULE,
    transposition.SCHEDULE,
    scatter.SCHEDULE,
    staged_scatter.SCHEDULE,
    segments.SCHEDULE,
    loops.SCHEDULE,  # This one takes any single nest, so it comes last.
)


def schedule(
    executable: flow.Executable,
    name: str,
    module: KernelModule,
    machine: Cpu,
    constants: Collection[int],
    choices: Choices,
) -> dict[int, Panels]:
    """Adds the kernel `name` to `module`, and returns which of `constants` it reads prepacked."""
    dispatch = CpuDispatch(executable, module, machine, constants, choices)
    emit_first_match(dispatch, SCHEDULES)
    dispatch.finish(name)
    return dispatch.packed
