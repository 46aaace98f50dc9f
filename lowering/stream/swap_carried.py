"""Double buffering, for a value that a loop cannot compute in place."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import stream
from refc.dialects.core.op import Op, Value, captures, last_op, ops_of
from refc.dialects.iree import hal
from refc.dialects.scalar.expression import ZERO
from refc.dialects.stream import TIMEPOINT, TRANSIENT
from refc.dialects.upstream import scf
from refc.dialects.upstream.expressions import expression_of
from refc.dialects.upstream.func import functions
from refc.lowering.rewriting import Inserter, erase, move_before, replace
from refc.lowering.traversal import host_ops

FEWEST_BYTES = 1024  # fewer are copied as quickly


def swap_carried(module: ModuleOp) -> None:
    """Lets a loop's steps write two storages by turns, rather than copy each new value back."""
    if len(hal.device_names(module)) > 1:
        return  # a region must know which device holds each of its resources
    for function in functions(module):
        for op in reversed(host_ops(function.body)):
            if isinstance(op, scf.While) and (copies := _copies_back(op)):
                _swap(op, copies)


def _copies_back(loop: scf.While) -> list[stream.CmdCopy]:
    """Those from a step's own storage to one outside the loop, after which it uses neither."""
    copies, used_later = [], set[Value]()
    for top in reversed(ops_of(loop.after)):
        for op in reversed(ops_of(top.body)) if isinstance(top, stream.CmdExecute) else [top]:
            if isinstance(op, stream.CmdCopy) and used_later.isdisjoint([op.source, op.outs]):
                fresh, size = op.source.owner, expression_of(op.size).known
                is_local = isinstance(fresh, stream.AsyncAlloca) and fresh.parent is loop.after
                is_large = size is None or size >= FEWEST_BYTES
                if is_local and is_large and not loop.is_ancestor(op.outs.owner):
                    copies.append(op)
            used_later.update(op.operands, captures(op))
    return copies


def _swap(loop: scf.While, copies: list[stream.CmdCopy]) -> None:
    """For each copy, the loop carries the storage of the current value and a spare one."""
    inserter, inits, homes = Inserter(loop), list(loop.inits), list[tuple[Value, Value]]()
    for copy in copies:
        home, spare, size = copy.outs, copy.source, copy.size
        erase(copy)
        assert isinstance(spare.owner, Op)
        spare.owner.operands = [size]  # the same number, but from outside the loop
        move_before([spare.owner], loop)
        _carry(loop, home, spare)
        if home.type == TRANSIENT:
            inits += [home, spare]
        else:
            view = stream.Subview.build(
                TRANSIENT, source=home, offset=inserter.emit(ZERO), size=size
            )
            inits += [inserter.insert(view).result, spare]
        homes.append((home, size))
    before, after = (region.detach_block(0) for region in loop.regions)
    new = inserter.insert(
        scf.While.build(*before.arg_types, inits=inits, before=before, after=after)
    )
    scalars = len(loop.results)  # which are all that it carried until now
    # After an even number of steps the value is at home, and its copy does nothing.
    body = Block()
    for current, (home, size) in zip(new.results[scalars::2], homes, strict=True):
        body.add_op(stream.CmdCopy.build(source=current, outs=home, size=size))
    body.add_op(stream.Yield.build())
    done = inserter.insert(stream.CmdExecute.build(TIMEPOINT, body=body)).result
    inserter.insert(stream.Await.build(timepoint=done))
    replace(loop, new.results[:scalars])


def _carry(loop: scf.While, home: Value, spare: Value) -> None:
    for block in loop.blocks:
        current, other = (block.insert_arg(TRANSIENT, len(block.args)) for _ in range(2))
        for old, new in ((home, current), (spare, other)):
            for use in [use for use in old.uses if block.is_ancestor(use.operation)]:
                use.operation.operands[use.index] = new
        end = last_op(block)
        passed = (current, other) if block is loop.before else (other, current)
        end.operands = [*end.operands, *passed]
