"""Globals that are updated in their own storage."""

from xdsl.dialects.builtin import FunctionType, ModuleOp

from refc.dialects import stream
from refc.dialects.core.op import Op, Value, captures, last_op, ops_of, yielded
from refc.dialects.iree import hal
from refc.dialects.iree.globals import GIVES, given, list_globals, taken
from refc.dialects.scalar.expression import constant
from refc.dialects.stream.donation import Borrow, WriteBack
from refc.dialects.upstream.func import Func, functions
from refc.lowering.rewriting import Inserter, erase, positions_in, replace, users_in
from refc.lowering.stream.global_writes import EFFECTS, last_position_of
from refc.lowering.stream.storage import Origins, allocation, copying, is_resource, origin, size_of


def donate_globals(module: ModuleOp) -> None:
    """Lets a function write the globals of static shape that it stores, and not return them."""
    for function in functions(module):
        if given(function):
            _donate(function)


def _donate(function: Func) -> None:
    body, end, stored = function.body, last_op(function.body), given(function)
    arguments = {variable: argument for argument, variable in taken(function).items()}
    results = dict(zip(stored, yielded(body)[-len(stored) :], strict=True))
    donated = [variable for variable in stored if variable.tensor.is_static]
    function.require(arguments.keys() >= set(donated), "it takes the globals that it gives")
    kept = [variable for variable in stored if variable not in donated]
    end.operands = [*end.operands[: -len(stored)], *(results[variable] for variable in kept)]
    top = Inserter(ops_of(body)[0])
    sizes = [(v.tensor.count or 0) * v.tensor.element.bytes for v in donated]
    borrows = [
        top.insert(Borrow.build(stream.UNPLACED, tensor=arguments[v], size=top.emit(constant(n))))
        for v, n in zip(donated, sizes, strict=True)
    ]
    for variable, borrow in zip(donated, borrows, strict=True):
        hal.pin(borrow, hal.device_of(variable))
        for op in [use.operation for use in borrow.tensor.uses]:
            if type(op) is stream.Import:
                replace(op, borrow.results)
        export = results[variable].owner
        assert isinstance(export, stream.Export)
        Inserter(end).insert(WriteBack.build(source=export.source, tensor=borrow.tensor))
        erase(export)
    function.properties["function_type"] = FunctionType.from_lists(
        function.inputs, end.operand_types
    )
    list_globals(function, GIVES, kept)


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
