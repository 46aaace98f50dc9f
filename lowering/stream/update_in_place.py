"""Leaves the new value of each borrowed global in that global's own storage.

The runtime keeps a global at one address between calls. If the old value is dead, and no check is
still ahead, when the new one is first written, the function computes straight into that storage.
Otherwise it ends with a copy.

    %g = borrow %global                         %g = borrow %global
    %new = alloca                         ->
    %y = dispatch ins(%x) outs(%new)            %y = dispatch ins(%x) outs(%g)
    write_back %y, %global                      write_back %y, %global
"""

from xdsl.ir import Block

from refc.dialects import stream
from refc.dialects.core.op import ops_of
from refc.lowering.analysis.global_writes import FALLIBLE, last_position_of
from refc.lowering.cleanup import function_pass
from refc.lowering.stream.utils.in_place import Update, place_in_homes


@function_pass
def update_in_place(body: Block) -> None:
    """Leaves each borrowed global's new value in its storage, by a copy if it must."""
    ops = ops_of(body)
    borrowed = {op.tensor: op.result for op in ops if isinstance(op, stream.Borrow)}
    write_backs = [op for op in ops if isinstance(op, stream.WriteBack)]
    if updates := [Update(op, 0, borrowed[op.tensor]) for op in write_backs]:
        # Until the last check or host call is over, the call may fail and need the old values.
        first_safe = ops[last_position_of(body, *FALLIBLE) + 1]
        place_in_homes(body, updates, not_before=first_safe)
