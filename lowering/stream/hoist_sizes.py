"""Moves the arithmetic on the arguments' sizes, and its checks, to the top of each function.

`allocate` sizes one arena before any work starts, so it can pack only the buffers whose sizes are
known by then. A call with sizes that do not fit also fails before it has done anything.

    %a = dispatch ...                   %n = tensor.dim %x, 0
    %n = tensor.dim %x, 0        ->     %bytes = arith.muli %n, 4
    %bytes = arith.muli %n, 4           %a = dispatch ...
    %b = alloca %bytes                  %b = alloca %bytes
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.upstream.func import functions
from refc.lowering.analysis.early_ops import early_ops, first_late_op
from refc.lowering.rewriting import move_before


def hoist_sizes(module: ModuleOp) -> None:
    """Moves the scalars that follow from the arguments' sizes, and their checks, to the top."""
    for function in functions(module):
        early = early_ops(function)
        move_before(early, first_late_op(function, early))
