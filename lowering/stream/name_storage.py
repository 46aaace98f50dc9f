"""Turns async work, which gives new values, into commands that write storage in place.

The earlier passes have made sure that no value is read after its storage is overwritten. So every
value can give way to its origin, and work, loops and awaits need no resource results any more.

    %a = async.alloca                            %a = async.alloca
    %b = async.dispatch ins(%x) outs(%a)    ->   cmd.dispatch ins(%x) outs(%a)
    %c = async.dispatch ins(%y) outs(%b)         cmd.dispatch ins(%y) outs(%a)
    export %c                                    export %a
"""

from xdsl.ir import Block

from refc.dialects import stream
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import I32
from refc.dialects.upstream import scf
from refc.lowering.analysis.storage import Origins, is_resource
from refc.lowering.cleanup import function_pass
from refc.lowering.rewriting import erase, rebuild
from refc.lowering.traversal import CONTROL_FLOW

_COMMANDS: dict[type[Op], type[Op]] = {
    stream.AsyncDispatch: stream.CmdDispatch,
    stream.AsyncCall: stream.CmdCall,
    stream.AsyncCopy: stream.CmdCopy,
    stream.AsyncExecute: stream.CmdExecute,
}


@function_pass
def name_storage(body: Block) -> None:
    """Turns work into commands that write in place, so that tied values share their storage."""
    ops = walk(body)
    _use_origins(ops)
    for op in reversed(ops):
        if type(op) in _COMMANDS or isinstance(op, (*CONTROL_FLOW, stream.Await)):
            _drop_resource_results(op)


def _use_origins(ops: list[Op]) -> None:
    """Makes each op name its storage directly, so that no op has to pass a resource on."""
    origins = Origins()
    storage = {value: origins[value] for op in ops for value in op.operands if is_resource(value)}
    for op in ops:
        forwards = op.is_terminator or isinstance(op, scf.While | stream.Await)
        op.operands = [storage.get(v, v) for v in op.operands if not (forwards and v in storage)]


def _drop_resource_results(op: Op) -> None:
    for block in op.blocks:
        for argument in filter(is_resource, block.args):
            block.erase_arg(argument)
    kept = [result for result in op.results if not is_resource(result)]
    command = rebuild(op, op.operands, [result.type for result in kept], _COMMANDS.get(type(op)))
    if isinstance(command, stream.CmdCopy | stream.CmdDispatch):
        _fit_fields(command, op)
    for old, new in zip(kept, command.results, strict=True):
        old.replace_all_uses_with(new)
    erase(op)


def _fit_fields(command: Op, op: Op) -> None:
    """Drops the fields that only async work has. A dispatch's ties become its access modes."""
    sizes = (len(op.group(field.name)) for field in command.operand_fields)
    command.properties[SEGMENT_SIZES] = IntsAttr.of(sizes, I32)
    if isinstance(op, stream.AsyncDispatch):
        written = stream.UPDATE if op.updates else stream.WRITE
        accesses = (stream.READ,) * len(op.ins) + (written,) * len(op.outs)
        command.properties["accesses"] = stream.ACCESSES.encode(accesses)
        del command.properties["tied"]
