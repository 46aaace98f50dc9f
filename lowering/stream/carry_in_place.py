"""Gives each value that a loop carries one storage for all its iterations."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import stream
from refc.dialects.core.op import Value, captures, last_op, ops_of, yielded
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.storage import Origins, is_resource, origin, size_of
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.stream.utils.building import allocation, copying
from refc.lowering.traversal import host_ops, positions_in, users_in


def carry_in_place(module: ModuleOp) -> None:
    """Makes a loop's body leave each new value where the old one was, by a copy if it must."""
    for function in functions(module):
        for op in reversed(host_ops(function.body)):
            if isinstance(op, scf.While):
                for argument in (x for x in op.after.args if is_resource(x)):
                    _compute_in_place(op.after, argument, yielded(op.after)[argument.index])
                _copy_back(op.after)


def _compute_in_place(body: Block, argument: Value, new: Value) -> None:
    """Computes `new` straight into the argument's storage, if that is free by then."""
    alloca = origin(new, body).owner
    if not isinstance(alloca, stream.AsyncAlloca) or alloca.parent is not body:
        return
    positions = positions_in(body)
    start = min(positions[op] for op in users_in(body, alloca.result))
    later = (value for op in ops_of(body)[start:] for value in (*op.operands, *captures(op)))
    origins = Origins(body)
    if all(origins[value] is not argument for value in later if is_resource(value)):
        replace(alloca, [argument])


def _copy_back(body: Block) -> None:
    end = last_op(body)
    inserter, values = Inserter(end), list(end.operands)
    places = [n for n, value in enumerate(values) if is_resource(value)]
    moved = [n for n in places if origin(values[n], body) is not body.args[n]]
    for n in moved:  # as in a swap, another copy may overwrite this one's source
        if any(origin(values[n], body) is body.args[other] for other in moved):
            spare = inserter.insert(allocation(size_of(body.args[n]))).result
            values[n] = inserter.insert(copying(values[n], spare)).result
    for n in moved:
        values[n] = inserter.insert(copying(values[n], body.args[n])).result
    end.operands = values
