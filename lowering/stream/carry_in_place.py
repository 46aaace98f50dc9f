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

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.op import last_op, ops_of
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.storage import is_resource
from refc.lowering.stream.utils.in_place import Update, place_in_homes
from refc.lowering.traversal import host_ops


def carry_in_place(module: ModuleOp) -> None:
    """Makes a loop's body leave each new value where the old one was, by a copy if it must."""
    for function in functions(module):
        for op in reversed(host_ops(function.body)):
            if isinstance(op, scf.While) and any(map(is_resource, op.after.args)):
                body = op.after
                updates = [Update(last_op(body), x.index, x) for x in body.args if is_resource(x)]
                place_in_homes(body, updates, not_before=ops_of(body)[0])
