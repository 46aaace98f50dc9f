"""Simplifies the uses of globals, for `evaluate-constants` and `thread-globals`."""

from collections.abc import Iterator, Sequence
from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr, NumberAttr
from refc.dialects.core.op import Op, Value, last_op, ops_of, walk
from refc.dialects.core.types import ElementType
from refc.dialects.iree import hal, parameters, util
from refc.dialects.iree.globals import (
    Address,
    Global,
    IndirectLoad,
    IndirectStore,
    Load,
    PointerType,
    Store,
    globals_of,
    set_initial_value,
    taken,
)
from refc.dialects.upstream import arith, func, tensor
from refc.dialects.upstream.func import Call, Func, Initializer, functions, initializers
from refc.lowering.input.inline import inline
from refc.lowering.rewriting import Inserter, erase, replace


def has_state(module: ModuleOp) -> bool:
    return bool(globals_of(module) or initializers(module))


def unused_names(module: ModuleOp, stem: str) -> Iterator[str]:
    used = {getattr(op, "sym_name", None) for op in ops_of(module.body.block)}
    return (name for number in count() if (name := f"{stem}_{number}") not in used)


def resolve_globals(module: ModuleOp) -> None:
    """Leaves only direct loads and stores, and replaces globals that never change by constants."""
    if any(isinstance(op, Call) for op in walk(module)):
        inline(module)
    changing = {variable for variable in globals_of(module) if variable.is_mutable}
    for function in functions(module):
        _resolve_pointers(function)
        changing.update(taken(function).values())
        for store in (op for op in walk(function) if isinstance(op, Store)):
            if not (store.variable.is_mutable or isinstance(function, Initializer)):
                raise store.error(f"to @{store.symbol}, which is immutable, needs an initializer")
            changing.add(store.variable)
    for op in walk(module):
        if isinstance(op, Load) and op.variable not in changing:
            replace(op, [_first_value(op.variable, Inserter(op))])
    for variable in globals_of(module):
        if variable not in changing:
            erase(variable)
    _store_parameters([v for v in globals_of(module) if v.parameter], module)


def _store_parameters(variables: Sequence[Global], module: ModuleOp) -> None:
    """Adds a first initializer, which copies each parameter into the global that starts from it."""
    if not variables:
        return
    body = Block([func.Return.build()])
    Inserter(ops_of(module.body.block)[0]).insert(Initializer.build(body=body))
    inserter = Inserter(last_op(body))
    for variable in variables:
        value = _first_value(variable, inserter)
        inserter.insert(Store.build(value=value, symbol=variable.sym_name))
        set_initial_value(variable, None)


def _resolve_pointers(function: Func) -> None:
    for op in walk(function):
        if isinstance(op, IndirectLoad | IndirectStore):
            symbol = _address(op.pointer, op).symbol
            if isinstance(op, IndirectLoad):
                direct: Op = Load.build(op.result.type, symbol=symbol)
            else:
                direct = Store.build(value=op.value, symbol=symbol)
            replace(op, Inserter(op).insert(direct).results)
    for op in reversed(walk(function)):
        if any(isinstance(type, PointerType) for type in op.result_types):
            if any(result.uses for result in op.results):
                raise op.error("gives a pointer that is used for more than loads and stores")
            erase(op)


def _address(pointer: Value, user: Op) -> Address:
    while isinstance(op := pointer.owner, util.OptimizationBarrier):
        pointer = op.values[op.results.index(pointer)]
    if not isinstance(op, Address):
        raise user.error("needs a pointer that comes from util.global.address")
    return op


def _first_value(variable: Global, inserter: Inserter) -> Value:
    if not variable.parameter:
        return inserter.insert(_constant_for(variable)).result
    constant = hal.pin(parameters.Constant.of(variable.parameter), hal.device_of(variable))
    value: Value = inserter.insert(constant).result
    if isinstance(variable.held, ElementType):
        return inserter.insert(tensor.Extract.build(variable.held, tensor=value)).result
    if value.type != variable.held:
        raise variable.error(f"@{variable.sym_name} holds a parameter, so it needs a static shape")
    return value


def _constant_for(variable: Global) -> Op:
    value: DenseAttr = variable.initial
    if isinstance(variable.held, ElementType):
        return arith.Constant.of(NumberAttr.of(value.array, variable.held))
    kind = stablehlo.Constant if value.type == variable.held else util.DynamicConstant
    return hal.pin(kind.build(variable.held, value=value), hal.device_of(variable))
