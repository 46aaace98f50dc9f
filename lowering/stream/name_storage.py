"""."""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stream
from refc.dialects.core.op import Op, walk
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import Func, functions
from refc.lowering.analysis.storage import Origins, is_resource
from refc.lowering.rewriting import erase
from refc.lowering.traversal import CONTROL_FLOW

_COMMANDS: dict[type[Op], type[Op]] = {
    stream.AsyncDispatch: stream.CmdDispatch,
    stream.AsyncCall: stream.CmdCall,
    stream.AsyncCopy: stream.CmdCopy,
    stream.AsyncTransfer: stream.CmdTransfer,
    stream.AsyncExecute: stream.CmdExecute,
}


def name_storage(module: ModuleOp) -> None:
    """Turns work into commands that write in place, so that tied values share their storage."""
    for function in functions(module):
        _use_storage_directly(function)


def _use_storage_directly(function: Func) -> None:
    """Every op names storage, so none needs to give or carry resources any more."""
    ops, origins = walk(function.body), Origins()
    storage = {value: origins[value] for op in ops for value in op.operands if is_resource(value)}
    for op in ops:
        forwards = op.is_terminator or isinstance(op, scf.While | stream.Await)
        op.operands = [storage.get(v, v) for v in op.operands if not (forwards and v in storage)]
    for op in reversed(ops):
        if type(op) in _COMMANDS or isinstance(op, (*CONTROL_FLOW, stream.Await)):
            for block in op.blocks:
                for argument in (x for x in block.args if is_resource(x)):
                    block.erase_arg(argument)
            kept = [result for result in op.results if not is_resource(result)]
            command = _COMMANDS.get(type(op), type(op)).create(
                operands=op.operands,
                result_types=[result.type for result in kept],
                properties=op.properties,
                attributes=op.attributes,
                regions=[op.detach_region(region) for region in op.regions],
                location=op.location,
            )
            assert op.parent
            op.parent.insert_op_before(command, op)
            for old, new in zip(kept, command.results, strict=True):
                old.replace_all_uses_with(new)
            erase(op)
