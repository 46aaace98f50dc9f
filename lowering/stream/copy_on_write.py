"""Clones every resource that an op is about to overwrite or hand to the caller.

Tensors never change, but resources do. A private clone makes each update in place correct, whoever
else reads the old value. `elide-copies` then drops the clones that nothing needs; the two passes
are apart so that this one alone is enough for a right result.

                                          %own = async.clone %x
    %y = async.dispatch outs(%x)    ->    %y = async.dispatch outs(%own)
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stream
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.storage import size_of, taken_operands
from refc.lowering.rewriting import Inserter
from refc.lowering.traversal import host_ops


def copy_on_write(module: ModuleOp) -> None:
    """Clones every operand that is updated in place, or handed to the caller."""
    for function in functions(module):
        for op in host_ops(function.body):
            for position in taken_operands(op):
                source = op.operands[position]
                clone = stream.AsyncClone.build(source.type, source=source, size=size_of(source))
                op.operands[position] = Inserter(op).insert(clone).result
