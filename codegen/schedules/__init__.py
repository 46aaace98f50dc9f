"""Schedules: for each kind of dispatch, the loops, tiles, vectors and tasks that run it."""

from collections.abc import Collection

from refc.codegen.builder import KernelModule
from refc.codegen.machine import Machine
from refc.codegen.schedules import contraction, loops, rows, sort, tiling
from refc.codegen.schedules.body import flatten
from refc.codegen.schedules.dispatch import Dispatch
from refc.codegen.weights import Panels
from refc.dialects import flow, linalg
from refc.dialects.core.op import ops_of
from refc.dialects.linalg.grouping import Stage, as_epilogue


def schedule(
    executable: flow.Executable,
    name: str,
    module: KernelModule,
    machine: Machine,
    constants: Collection[int],
) -> dict[int, Panels]:
    """Adds the kernel `name` to `module`. Returns those of its `constants` that it takes packed."""
    dispatch, ops = Dispatch(executable, module, machine), ops_of(executable.body)
    stages = [Stage(op.nest, tuple(op.results)) for op in ops if isinstance(op, linalg.Structured)]
    weights = {dispatch.pointers[executable.body.args[n]]: n for n in constants}
    packed = {}
    if not stages:
        sort.emit(dispatch, next(op for op in ops if isinstance(op, linalg.Sort)))
    elif (outputs := as_epilogue(stages)) is None:
        rows.emit(dispatch, stages)
    else:
        body = flatten(dispatch, stages[0].nest, outputs)
        plain, tiled = loops.choose(body, machine), tiling.choose(body, machine, weights)
        if tiled and tiled.cycles < plain.cycles:
            contraction.emit(dispatch, body, tiled)
            if tiled.product.weights is not None:
                packed[weights[tiled.product.weights.pointer]] = tiled.panels
        else:
            loops.emit(dispatch, body, plain)
    dispatch.finish(name)
    return packed
