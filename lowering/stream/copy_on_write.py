"""Copy on write: the simple rule that makes updates in place correct."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stream
from refc.dialects.core.op import Op
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import functions
from refc.lowering.cleanup import host_ops
from refc.lowering.rewriting import Inserter
from refc.lowering.stream.storage import is_resource, size_of


def copy_on_write(module: ModuleOp) -> None:
    """Clones every operand that is updated in place, or handed to the caller."""
    for function in functions(module):
        for op in host_ops(function.body):
            for position in taken_operands(op):
                source = op.operands[position]
                clone = stream.AsyncClone.build(source.type, source=source, size=size_of(source))
                op.operands[position] = Inserter(op).insert(clone).result


def taken_operands(op: Op) -> Sequence[int]:
    """The positions of the operands whose storage `op` takes over."""
    count = len(op.operands)
    if isinstance(op, stream.AsyncDispatch) and op.updates:
        return range(count - len(op.outs), count)
    if isinstance(op, scf.While):
        return [n for n, value in enumerate(op.operands) if is_resource(value)]
    return range(1 if type(op) is stream.Export else 0)
