"""The schedules that all GPU targets share."""

from refc.codegen.builder import KernelModule
from refc.codegen.machine import Gpu
from refc.codegen.schedules.body import flatten
from refc.codegen.schedules.gpu import points
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.dialects import flow, linalg
from refc.dialects.core.op import ops_of
from refc.dialects.linalg.grouping import Stage, as_epilogue


def schedule(executable: flow.Executable, name: str, module: KernelModule, gpu: Gpu) -> None:
    """Adds the kernel `name` to `module`."""
    groups, ops = Workgroups(executable, module, gpu), ops_of(executable.body)
    stages = [Stage(op.nest, tuple(op.results)) for op in ops if isinstance(op, linalg.Structured)]
    if not stages:
        raise executable.error("holds a sort, which is not supported on a GPU")
    if (outputs := as_epilogue(stages)) is None:
        points.emit_stages(groups, stages)
    else:
        points.emit(groups, flatten(groups, stages[0].nest, outputs))
    groups.finish(name)
