"""This module finds what kind of dispatch some ops make, which decides the schedules for it."""

from collections.abc import Sequence

from refc.dialects import linalg
from refc.dialects.core.op import Op
from refc.dialects.flow import DispatchKind
from refc.lowering.analysis.attention import as_attention
from refc.lowering.analysis.grouping import Stage, as_epilogue, is_one_row, shared_rows, stages_of


def kind_of(ops: Sequence[Op], stages: Sequence[Stage] = ()) -> DispatchKind | None:
    """Returns None if the ops cannot be one kernel. Passing their `stages` only saves time."""
    if not (stages := stages or stages_of(ops)):
        return DispatchKind.SORT if any(isinstance(op, linalg.Sort) for op in ops) else None
    if as_epilogue(stages) is not None:
        root = stages[0].nest
        if root.is_map:
            return DispatchKind.MAP
        if root.destinations:
            return DispatchKind.SCATTER
        return DispatchKind.CONTRACTION if root.factors() else DispatchKind.REDUCTION
    if shared_rows(stages) or is_one_row(stages):
        return DispatchKind.ROWS
    return DispatchKind.ATTENTION if as_attention(ops) else None
