"""This pass gives a kind to the dispatches of a program that was read as flow or stream IR.

The passes that form a dispatch record its kind, and everything after them trusts the record.
Text may lack it, or may have been edited since, so the kind is found anew from the ops:

    flow.executable @f(...) {             flow.executable @f(...) attributes {kind = "reduction"} {
      %s = sum %x                 ->        %s = sum %x
    }                                     }
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, ops_of
from refc.dialects.flow import DispatchKind
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.attention import as_attention
from refc.lowering.analysis.bands import as_bands
from refc.lowering.analysis.fft_planes import as_fft_planes
from refc.lowering.analysis.grouping import Stage, as_epilogue, is_one_row, shared_rows, stages_of
from refc.lowering.analysis.scans import as_scan
from refc.lowering.analysis.siblings import as_siblings
from refc.lowering.traversal import CONTROL_FLOW, host_ops


def classify_dispatches(module: ModuleOp) -> None:
    """Records the kind of each dispatch that the program has already, or refuses the dispatch."""
    in_functions = (op for function in functions(module) for op in host_ops(function.body))
    for op in (*ops_of(module.body.block), *in_functions):
        # Without control flow, a sequence can have the same ops as a dispatch of another kind.
        if isinstance(op, flow.Executable | flow.DispatchRegion) and not flow.is_sequence(op):
            if (kind := kind_of(ops_of(op.body))) is None:
                kinds = (
                    "a sort, a scan, FFTs, a nest with its epilogue, nests that share rows, "
                    "or attention"
                )
                raise op.error(f"cannot be one kernel, which holds {kinds}")
            op.properties["kind"] = flow.DISPATCH_KIND.encode(kind)


def kind_of(ops: Sequence[Op], stages: Sequence[Stage] = ()) -> DispatchKind | None:
    """Returns None if the ops cannot be one kernel. Passing their `stages` only saves time."""
    if any(isinstance(op, CONTROL_FLOW) for op in ops):
        return DispatchKind.SEQUENCE
    if any(isinstance(op, linalg.Fft) for op in ops):
        return DispatchKind.FFT if as_fft_planes(ops) else None
    if any(isinstance(op, linalg.Scan) for op in ops):
        return DispatchKind.SCAN if as_scan(ops) else None
    if not (stages := stages or stages_of(ops)):
        if any(isinstance(op, linalg.SmallMatrices) for op in ops):
            return DispatchKind.MATRICES
        return DispatchKind.SORT if any(isinstance(op, linalg.Sort) for op in ops) else None
    if as_epilogue(stages, may_insert=True) is not None:
        root = stages[0].nest
        if root.is_map:
            return DispatchKind.MAP
        if root.destinations:
            return DispatchKind.SCATTER
        return DispatchKind.CONTRACTION if root.factors() else DispatchKind.REDUCTION
    if shared_rows(stages) or is_one_row(stages):
        return DispatchKind.ROWS
    if as_attention(ops):
        return DispatchKind.ATTENTION
    if as_siblings(stages):
        return DispatchKind.SIBLINGS
    results = ops[-1].operands if ops[-1].is_terminator else ()
    return DispatchKind.BANDS if as_bands(stages, results) else None
