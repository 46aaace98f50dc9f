"""This pass gives a kind to the dispatches of a program that was read as flow or stream IR.

The passes that form a dispatch record its kind, and everything after them trusts the record.
Text may lack it, or may have been edited since, so the kind is found anew from the ops:

    flow.executable @f(...) {             flow.executable @f(...) attributes {kind = "reduction"} {
      %s = sum %x                 ->        %s = sum %x
    }                                     }
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow
from refc.dialects.core.op import ops_of
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.dispatch_kind import kind_of
from refc.lowering.traversal import host_ops


def classify_dispatches(module: ModuleOp) -> None:
    """Records the kind of each dispatch that the program has already, or refuses the dispatch."""
    in_functions = (op for function in functions(module) for op in host_ops(function.body))
    for op in (*ops_of(module.body.block), *in_functions):
        if isinstance(op, flow.Executable | flow.DispatchRegion):
            if (kind := kind_of(ops_of(op.body))) is None:
                kinds = "a sort, a nest with its epilogue, nests that share rows, or attention"
                raise op.error(f"cannot be one kernel, which holds {kinds}")
            op.properties["kind"] = flow.DISPATCH_KIND.encode(kind)
