"""."""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stream
from refc.dialects.core.op import Op, Value, captures, ops_of
from refc.dialects.stream.donation import Borrow, WriteBack
from refc.dialects.upstream.func import Func, functions
from refc.lowering.analysis.global_writes import EFFECTS, last_position_of
from refc.lowering.analysis.storage import Origins, is_resource, origin, size_of
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.stream.utils.building import allocation, copying
from refc.lowering.traversal import positions_in, users_in


def update_in_place(module: ModuleOp) -> None:
    """Leaves each borrowed global's new value in its storage, by a copy if it must."""
    for function in functions(module):
        ops = ops_of(function.body)
        borrowed = {op.tensor: op.result for op in ops if isinstance(op, Borrow)}
        homes: dict[WriteBack, Value] = {
            op: borrowed[op.tensor] for op in ops if isinstance(op, WriteBack)
        }
        if homes:
            _compute_in_place(function, homes)
            _copy_back(homes)


def _compute_in_place(function: Func, homes: dict[WriteBack, Value]) -> None:
    """Computes a new value straight into its global's storage, if that is free by then.

    Until the last check or host call is over, the call may fail and need the old value back.
    """
    body, positions, last_uses = function.body, positions_in(function.body), dict[Value, int]()
    exported, origins, last_effect = set[Value](), Origins(), last_position_of(body, *EFFECTS)
    for position, op in enumerate(ops_of(body)):
        used = [origins[value] for value in (*op.operands, *captures(op)) if is_resource(value)]
        last_uses.update(dict.fromkeys(used, position))
        if type(op) is stream.Export:
            exported.update(used)
    for op, home in homes.items():
        alloca = origin(op.source).owner
        if isinstance(alloca, stream.AsyncAlloca) and alloca.result not in exported:
            start = min(positions[user] for user in users_in(body, alloca.result))
            if max(last_uses.get(home, -1), last_effect) < start:
                replace(alloca, [home])


def _copy_back(homes: dict[WriteBack, Value]) -> None:
    inserter = Inserter(next(iter(homes)))
    moved: dict[Op, Value] = {op: h for op, h in homes.items() if origin(op.source) is not h}
    overwritten = set(moved.values())
    for op, home in moved.items():  # as in a swap, another copy may overwrite this one's source
        if origin(op.operands[0]) in overwritten:
            spare = inserter.insert(allocation(size_of(home))).result
            op.operands[0] = inserter.insert(copying(op.operands[0], spare)).result
    for op, home in moved.items():
        op.operands[0] = inserter.insert(copying(op.operands[0], home)).result
