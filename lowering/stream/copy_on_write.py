"""Clones every resource that an op is about to overwrite or hand to the caller.

Tensors never change, but resources do. A private clone makes each update in place correct, whoever
else reads the old value. `elide-copies` then drops the clones that nothing needs; the two passes
are apart so that this one alone is enough for a right result.

                                          %own = async.clone %x
    %y = async.dispatch outs(%x)    ->    %y = async.dispatch outs(%own)
"""

from refc.dialects import stream
from refc.dialects.core.op import Op
from refc.lowering.analysis.storage import size_of, taken_operands
from refc.lowering.cleanup import op_pass
from refc.lowering.rewriting import Inserter


@op_pass
def copy_on_write(op: Op) -> None:
    """Clones every operand that is updated in place, or handed to the caller."""
    for position in taken_operands(op):
        source = op.operands[position]
        clone = stream.AsyncClone.build(source.type, source=source, size=size_of(source))
        op.operands[position] = Inserter(op).insert(clone).result
