"""Double-buffers a value that a loop cannot compute in place.

`carry-in-place` ends such a body with a copy, which can cost as much as the step itself. This pass
has the loop carry both storages and exchange them after each step, so one copy after it is enough.

    while {                                 %last, _ = while (%x = %home, %spare = %new) {
      dispatch ins(%home) outs(%new)   ->     dispatch ins(%x) outs(%spare)
      copy %new, %home                        yield %spare, %x
    }                                       }
                                            copy %last, %home
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import stream
from refc.dialects.core.op import Op, Value, last_op, ops_of
from refc.dialects.iree import hal
from refc.dialects.scalar.expression import ZERO
from refc.dialects.stream import TIMEPOINT, TRANSIENT
from refc.dialects.upstream import scf
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.live_ranges import LiveRanges
from refc.lowering.rewriting import Inserter, erase, move_before, rebuild, replace
from refc.lowering.traversal import host_ops

FEWEST_BYTES = 1024  # To copy fewer bytes than this costs no more than to swap two buffers.


def swap_carried(module: ModuleOp) -> None:
    """Lets a loop's steps write two storages by turns, rather than copy each new value back."""
    if len(hal.device_names(module)) > 1:
        return  # A region must know which device holds each of its resources.
    for function in functions(module):
        for op in reversed(host_ops(function.body)):
            if isinstance(op, scf.While) and (copies := _copies_back(op)):
                _swap(op, copies)


def _copies_back(loop: scf.While) -> list[stream.CmdCopy]:
    """Lists the copies from a step's own storage to an outer one that are the last use of both."""
    ranges, copies = LiveRanges(loop.after), []
    regions = [op for op in ops_of(loop.after) if isinstance(op, stream.CmdExecute)]
    for op in reversed([op for region in regions for op in ops_of(region.body)]):
        if isinstance(op, stream.CmdCopy) and not loop.is_ancestor(op.outs.owner):
            fresh, size = op.source.owner, expression_of(op.size).known
            is_local = isinstance(fresh, stream.AsyncAlloca) and fresh.parent is loop.after
            is_last_use = ranges[op.source].last == ranges[op.outs].last == ranges.steps[op]
            if is_local and is_last_use and (size is None or size >= FEWEST_BYTES):
                copies.append(op)
    return copies


def _swap(loop: scf.While, copies: list[stream.CmdCopy]) -> None:
    """Makes the loop carry, for each copy, the storage of the current value and a spare one."""
    ahead, inits, homes = Inserter(loop), list(loop.inits), list[tuple[Value, Value]]()
    for copy in copies:
        home, spare, size = copy.outs, copy.source, copy.size
        erase(copy)
        assert isinstance(spare.owner, Op)
        spare.owner.operands = [size]  # This is the same number, but from outside the loop.
        move_before([spare.owner], loop)
        _carry(loop, home, spare)
        homes.append((home, size))
        if home.type != TRANSIENT:
            view = stream.Subview.build(TRANSIENT, source=home, offset=ahead.emit(ZERO), size=size)
            home = ahead.insert(view).result
        inits += [home, spare]
    new = rebuild(loop, inits, loop.before.arg_types)
    scalars = len(loop.results)  # Until now, the loop carried only scalars.
    # After an even number of steps the value is at home, and its copy does nothing.
    body = Block()
    for current, (home, size) in zip(new.results[scalars::2], homes, strict=True):
        body.add_op(stream.CmdCopy.build(source=current, outs=home, size=size))
    body.add_op(stream.Yield.build())
    done = ahead.insert(stream.CmdExecute.build(TIMEPOINT, body=body)).result
    ahead.insert(stream.Await.build(timepoint=done))
    replace(loop, new.results[:scalars])


def _carry(loop: scf.While, home: Value, spare: Value) -> None:
    """Passes both storages through the loop's blocks, and exchanges them after each step."""
    for block in loop.blocks:
        current, other = (block.insert_arg(TRANSIENT, len(block.args)) for _ in range(2))
        for old, new in ((home, current), (spare, other)):
            for use in [use for use in old.uses if block.is_ancestor(use.operation)]:
                use.operation.operands[use.index] = new
        end = last_op(block)
        passed = (current, other) if block is loop.before else (other, current)
        end.operands = [*end.operands, *passed]
