"""Hoisting of size arithmetic."""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.op import ops_of
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.early_ops import early_ops
from refc.lowering.rewriting import move_before


def hoist_sizes(module: ModuleOp) -> None:
    """Moves the scalars that follow from the arguments' sizes, and their checks, to the top.

    One arena can then be sized before any work starts.
    """
    for function in functions(module):
        early = early_ops(function)
        hoisted = set(early)
        move_before(early, next(op for op in ops_of(function.body) if op not in hoisted))
