"""This pass makes one dispatch of the normalisation of a single vector, as in a decoding step.

`form-dispatches` joins nests only if they share a loop over rows, and one row has no such loop.
Where a launch costs more than the arithmetic, one workgroup had better do all of it:

    %s = sum %x                %y = flow.dispatch.region {kind = "rows"} {
    %y = %x / %s       ->        %s = sum %x
                                 %y = %x / %s
                               }
"""

from xdsl.ir import Block

from refc.dialects.flow import DispatchKind
from refc.lowering.analysis.grouping import is_one_row
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.arrivals import arrivals
from refc.lowering.flow.form_dispatches import group_ops, wrap
from refc.lowering.traversal import host_blocks


@function_pass
def group_single_rows(body: Block) -> None:
    """Puts a small reduction to one number in a region with the nests around it."""
    waits = arrivals(body)
    for block in host_blocks(body):
        for group in group_ops(block, waits, joins_single_rows=True):
            if is_one_row(group.stages) and group.kind is DispatchKind.ROWS:
                wrap(group.ops, block, group.kind)
