"""Gives each value that a loop carries one storage for all its iterations.

A compiled loop replays the same commands on the same addresses, so a step must leave its new value
where the next step looks for it. If the old value is dead before the new one is first written, the
body computes straight into that storage. Otherwise it ends with a copy, as it does here:

    ^body(%x):                              ^body(%x):
      %new = alloca                           %new = alloca
      %y = dispatch ins(%x) outs(%new)  ->    %y = dispatch ins(%x) outs(%new)
      yield %y                                %z = copy %y, %x
                                              yield %z
"""

from xdsl.ir import Block

from refc.dialects.core.op import last_op, ops_of
from refc.dialects.upstream import scf
from refc.lowering.analysis.storage import is_resource
from refc.lowering.cleanup import function_pass
from refc.lowering.stream.utils.in_place import Update, place_in_homes
from refc.lowering.traversal import host_ops


@function_pass
def carry_in_place(body: Block) -> None:
    """Makes a loop's body leave each new value where the old one was, by a copy if it must."""
    for op in reversed(host_ops(body)):
        if isinstance(op, scf.While) and any(map(is_resource, op.after.args)):
            carried = filter(is_resource, op.after.args)
            updates = [Update(last_op(op.after), x.index, x) for x in carried]
            place_in_homes(op.after, updates, not_before=ops_of(op.after)[0])
