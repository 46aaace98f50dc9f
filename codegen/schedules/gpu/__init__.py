"""The schedules that all GPU targets share."""

from refc.codegen.builder import KernelModule
from refc.codegen.choices import Choices
from refc.codegen.machine import Gpu
from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu import (
    atomics,
    attention,
    contraction,
    points,
    reduction,
    rows,
    scatter,
    sort,
    transposition,
)
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.dialects import flow, linalg
from refc.dialects.core.op import ops_of
from refc.lowering.analysis.grouping import Stage, as_epilogue, is_one_row, shared_rows
from refc.lowering.analysis.softmax import as_softmax


def schedule(
    executable: flow.Executable,
    name: str,
    module: KernelModule,
    gpu: Gpu,
    choices: Choices | None = None,
) -> None:
    """Adds the kernel `name` to `module`."""
    groups, ops = Workgroups(executable, module, gpu, choices or Choices()), ops_of(executable.body)
    stages = [Stage(op.nest, tuple(op.results)) for op in ops if isinstance(op, linalg.Structured)]
    if not stages:
        sort.emit(groups, next(op for op in ops if isinstance(op, linalg.Sort)))
    elif softmax := as_softmax(ops):
        attention.emit(groups, softmax)
    elif (outputs := as_epilogue(stages)) is None:
        has_rows = shared_rows(stages) or is_one_row(stages)
        executable.require(has_rows, "on a GPU, its nests share rows or are an epilogue")
        rows.emit(groups, stages)
    else:
        _emit_nest(groups, groups.flatten(stages[0].nest, outputs))
    groups.finish(name)


def _emit_nest(groups: Workgroups, body: Body) -> None:
    gpu, uses = groups.gpu, groups.choices.uses
    if (tiling := contraction.choose(body, gpu)) and uses("register-tiles"):
        contraction.emit(groups, body, tiling)
    elif (fold := reduction.choose(body)) and uses("teams"):
        reduction.emit(groups, body, fold)
    elif (updates := atomics.choose(body, gpu)) and uses("atomics"):
        atomics.emit(groups, body, updates)
    elif (squares := transposition.choose(body)) and uses("turned-squares"):
        transposition.emit(groups, body, squares)
    elif scatter.suits(body) and uses("owned-targets"):
        scatter.emit(groups, body)
    else:
        points.emit(groups, body)
