"""Scheduling of work into execute regions."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import flow, stream
from refc.dialects.core.op import Op, ops_of
from refc.dialects.func import functions
from refc.lowering.cleanup import CONTROL_FLOW, host_blocks
from refc.lowering.rewriting import Inserter, is_used_outside, move_to_end


def schedule_execution(module: ModuleOp) -> None:
    """Gathers work into regions, each as long as the host can go without its results."""
    for function in functions(module):
        for block in host_blocks(function.body):
            work: dict[Op, None] = {}
            for op in ops_of(block):
                if isinstance(op, stream.Work):
                    work[op] = None
                elif work and _must_wait(op, work):
                    _submit(list(work), block, op)
                    work = {}


def _must_wait(op: Op, work: dict[Op, None]) -> bool:
    # A load waits for all earlier work, so that live ranges can follow the order of the ops.
    if isinstance(op, (*CONTROL_FLOW, stream.Load)) or op.is_terminator:
        return True
    if isinstance(op, flow.Assert) and any(isinstance(w, stream.AsyncCall) for w in work):
        return True  # effects keep their order
    return any(value.owner in work for value in op.operands)


def _submit(work: list[Op], block: Block, waiting: Op) -> None:
    members, inserter, body = set(work), Inserter(waiting), Block()
    results = [r for op in work for r in op.results if is_used_outside(r, members, block)]
    types = [result.type for result in results]
    execute = inserter.insert(stream.AsyncExecute.build(*types, stream.TIMEPOINT, body=body))
    *pending, timepoint = execute.results
    ready = inserter.insert(stream.Await.build(*types, timepoint=timepoint, resources=pending))
    move_to_end(work, body)
    for old, new in zip(results, ready.results, strict=True):
        old.replace_uses_with_if(new, lambda use: use.operation.parent is not body)
    body.add_op(end := stream.Yield.build(values=results))
    end.location = execute.location = work[0].location
