"""Schedules: for each kind of dispatch, the loops, tiles, vectors and tasks that run it."""

from collections.abc import Collection

from refc.codegen.builder import KernelModule
from refc.codegen.choices import Choices
from refc.codegen.machine import Cpu
from refc.codegen.schedules.body import Body
from refc.codegen.schedules.cpu import (
    attention,
    columns,
    contraction,
    loops,
    rows,
    scatter,
    sort,
    tiling,
    transposition,
)
from refc.codegen.schedules.cpu.products import products_of
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.dialects import flow, linalg
from refc.dialects.core.op import Value, ops_of
from refc.lowering.analysis.attention import as_attention
from refc.lowering.analysis.grouping import Stage, as_epilogue, is_one_row, shared_rows
from refc.lowering.stream.pack_weights import Panels


def schedule(
    executable: flow.Executable,
    name: str,
    module: KernelModule,
    machine: Cpu,
    constants: Collection[int],
    choices: Choices | None = None,
) -> dict[int, Panels]:
    """Adds the kernel `name` to `module`. Returns those of its `constants` that it takes packed."""
    dispatch = CpuDispatch(executable, module, machine, constants, choices or Choices())
    ops = ops_of(executable.body)
    stages = [Stage(op.nest, tuple(op.results)) for op in ops if isinstance(op, linalg.Structured)]
    weights = {dispatch.pointers[executable.body.args[n]]: n for n in constants}
    packed = {}
    if not stages:
        sort.emit(dispatch, next(op for op in ops if isinstance(op, linalg.Sort)))
    elif (outputs := as_epilogue(stages)) is not None:
        packed = _emit_nest(dispatch, dispatch.flatten(stages[0].nest, outputs), weights)
    elif chain := as_attention(ops):
        attention.emit(dispatch, chain)
    else:
        has_rows = shared_rows(stages) or is_one_row(stages)
        executable.require(has_rows, "its nests share rows, or are attention")
        rows.emit(dispatch, stages)
    dispatch.finish_with(name, dispatch.tasks)
    return {weights[pointer]: panels for pointer, panels in packed.items()}


def _emit_nest(
    dispatch: CpuDispatch, body: Body, constants: Collection[Value]
) -> dict[Value, Panels]:
    machine, choices = dispatch.machine, dispatch.choices
    if (streaming := columns.choose(body, machine)) and choices.uses("streamed-columns"):
        columns.emit(dispatch, body, streaming)
        return {}
    if views := list(products_of(body, machine, constants)):
        tiled, model = tiling.choose(views, machine, choices)
        block = tiled.tile, tiled.block_rows, tiled.block_columns, tiled.block_depth
        if choices.uses(
            "register-tiles", model.cycles(*block) < loops.options(body, machine)[0].cycles
        ):
            contraction.emit(dispatch, tiled, model.unit_cycles(*block))
            weights = tiled.product.weights
            return {} if weights is None else {weights.pointer: tiled.panels}
    if (squares := transposition.choose(body, machine)) and choices.uses("turned-squares"):
        transposition.emit(dispatch, body, squares)
        return {}
    plain = loops.choose(dispatch, body)
    is_shared_out = scatter.suits(body, plain) and choices.uses("owned-targets")
    (scatter if is_shared_out else loops).emit(dispatch, body, plain)
    return {}
