"""This pass makes one dispatch of the normalisation of a single vector, as in a decoding step.

`form-dispatches` joins nests only if they share a loop over rows, and one row has no such loop.
Where a launch costs more than the arithmetic, one workgroup had better do all of it:

    %s = sum %x                %y = flow.dispatch.region {kind = "rows"} {
    %y = %x / %s       ->        %s = sum %x
                                 %y = %x / %s
                               }
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.flow import DispatchKind
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.grouping import is_one_row
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.flow.arrivals import arrivals
from refc.lowering.flow.form_dispatches import group_ops, wrap
from refc.lowering.traversal import host_blocks


def group_single_rows(module: ModuleOp) -> None:
    """Puts a small reduction to one number in a region with the nests around it."""
    for function in functions(module):
        waits = arrivals(function.body)
        for block in host_blocks(function.body):
            for group in group_ops(block, waits, joins_single_rows=True):
                if is_one_row(group.stages) and group.kind is DispatchKind.ROWS:
                    wrap(group.ops, block, group.kind)
        remove_dead_code(function.body)
