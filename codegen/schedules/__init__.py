"""Schedules: for each kind of dispatch, the loops, tiles, vectors and tasks that run it."""

from refc.codegen.builder import KernelModule
from refc.codegen.machine import Machine
from refc.codegen.schedules import contraction, loops, rows, sort, tiling
from refc.codegen.schedules.body import flatten
from refc.codegen.schedules.dispatch import Dispatch
from refc.dialects import flow, linalg
from refc.dialects.core.op import ops_of
from refc.dialects.linalg.grouping import Stage, as_epilogue


def schedule(
    executable: flow.Executable, name: str, module: KernelModule, machine: Machine
) -> None:
    """Adds the kernel `name` to `module`."""
    dispatch, ops = Dispatch(executable, module, machine), ops_of(executable.body)
    stages = [Stage(op.nest, tuple(op.results)) for op in ops if isinstance(op, linalg.Structured)]
    if not stages:
        sort.emit(dispatch, next(op for op in ops if isinstance(op, linalg.Sort)))
    elif (outputs := as_epilogue(stages)) is None:
        rows.emit(dispatch, stages)
    else:
        body = flatten(dispatch, stages[0].nest, outputs)
        plain, tiled = loops.choose(body, machine), tiling.choose(body, machine)
        if tiled and tiled.cycles < plain.cycles:
            contraction.emit(dispatch, body, tiled)
        else:
            loops.emit(dispatch, body, plain)
    dispatch.finish(name)
