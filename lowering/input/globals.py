"""Globals, as the arguments and results of functions. The runtime holds them between calls."""

from collections.abc import Iterator, Sequence
from itertools import count

from xdsl.dialects.builtin import FunctionType, ModuleOp, UnitAttr
from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr, NumberAttr
from refc.dialects.core.op import Op, Value, last_op, ops_of, walk, yielded
from refc.dialects.core.types import ElementType
from refc.dialects.iree import hal, parameters, util
from refc.dialects.iree.globals import (
    GIVES,
    IS_INITIALIZER,
    TAKES,
    Address,
    Global,
    IndirectLoad,
    IndirectStore,
    Load,
    PointerType,
    Store,
    globals_of,
    list_globals,
    set_initial_value,
    taken,
)
from refc.dialects.stablehlo.common import Return
from refc.dialects.upstream import arith, func, tensor
from refc.dialects.upstream.func import Call, Func, Initializer, functions, initializers
from refc.lowering.input.inline import inline
from refc.lowering.rewriting import Inserter, copy_body, erase, rebuild, replace

Current = dict[Global, Value]  # what each global holds at some point of a function


def thread_globals(module: ModuleOp) -> None:
    """Passes a function the globals that it uses, and makes it return those that it stores."""
    if not has_state(module):
        return
    resolve_globals(module)
    names = unused_names(module, "initializer")
    for initializer in initializers(module):
        function = Func.define(next(names), initializer.regions[0].detach_block(0))
        function.attributes = initializer.attributes | {IS_INITIALIZER: UnitAttr()}
        Inserter(initializer).insert(function)
        erase(initializer)
    for function in functions(module):
        _thread_function(function)


def has_state(module: ModuleOp) -> bool:
    return bool(globals_of(module) or initializers(module))


def unused_names(module: ModuleOp, stem: str) -> Iterator[str]:
    used = {getattr(op, "sym_name", None) for op in ops_of(module.body.block)}
    return (name for number in count() if (name := f"{stem}_{number}") not in used)


def resolve_globals(module: ModuleOp) -> None:
    """Leaves only direct loads and stores, and no global whose value is known for good."""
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
    """A first initializer copies each parameter into the global that starts from it."""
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
            direct = (
                Load.build(op.result.type, symbol=symbol)
                if isinstance(op, IndirectLoad)
                else Store.build(value=op.value, symbol=symbol)
            )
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
    constant = parameters.Constant.of(variable.parameter)
    hal.pin(constant, hal.device_of(variable))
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
    constant = kind.build(variable.held, value=value)
    hal.pin(constant, hal.device_of(variable))
    return constant


def _named_in(root: Op | Block, *kinds: type[Load | Store]) -> list[Global]:
    return list(dict.fromkeys(op.variable for op in walk(root) if isinstance(op, kinds)))


def _thread_function(function: Func) -> None:
    used, stored = _named_in(function, Load, Store), _named_in(function, Store)
    if not used:
        return
    function.require(TAKES not in function.attributes, "its globals are not arguments already")
    for op in reversed(walk(function)):
        if isinstance(op, stablehlo.While) and _named_in(op.cond, Store):
            _test_in_body(op)
    body = function.body
    _thread_block(body, _as_arguments(body, used), stored)
    signature = FunctionType.from_lists(body.arg_types, last_op(body).operand_types)
    function.properties["function_type"] = signature
    list_globals(function, TAKES, used)
    list_globals(function, GIVES, stored)


def _as_arguments(block: Block, variables: Sequence[Global]) -> Current:
    return {v: block.insert_arg(v.tensor, len(block.args)) for v in variables}


def _thread_block(block: Block, current: Current, results: Sequence[Global]) -> None:
    for op in ops_of(block):
        if isinstance(op, Load):
            value = current[op.variable]
            if isinstance(op.result.type, ElementType):
                element = tensor.Extract.build(op.result.type, tensor=value)
                value = Inserter(op).insert(element).result
            replace(op, [value])
        elif isinstance(op, Store):
            value = op.value
            if isinstance(value.type, ElementType):
                packed = tensor.FromElements.build(op.variable.tensor, elements=[value])
                value = Inserter(op).insert(packed).result
            current[op.variable] = value
            erase(op)
        elif op.regions:
            _thread_regions(op, current)
    if results:
        last_op(block).operands = [*yielded(block), *(current[v] for v in results)]


def _thread_regions(op: Op, current: Current) -> None:
    """A loop carries the globals that it stores, and each arm of a branch gives them."""
    stored = _named_in(op, Store)
    if isinstance(op, stablehlo.While):
        op.operands = [*op.operands, *(current[variable] for variable in stored)]
        _thread_block(op.cond, current | _as_arguments(op.cond, stored), [])
        _thread_block(op.body, current | _as_arguments(op.body, stored), stored)
    elif stored and not isinstance(op, stablehlo.Branching):
        raise op.error(f"cannot store @{stored[0].sym_name} in its region")
    else:
        for block in op.blocks:
            _thread_block(block, dict(current), stored)
    if stored:
        types = [*op.result_types, *(variable.tensor for variable in stored)]
        results = rebuild(op, op.operands, types).results
        current.update(zip(stored, results[len(op.results) :], strict=True))
        replace(op, results[: len(op.results)])


def _test_in_body(loop: stablehlo.While) -> None:
    """A condition gives only its verdict, so one that stores runs before the loop and each step."""
    body, end = loop.body, last_op(loop.body)
    [first] = copy_body(loop.cond, loop.inits, loop)
    end.operands = [*end.operands, *copy_body(loop.cond, end.operands, end)]
    body.insert_arg(first.type, len(body.args))
    cond = Block(arg_types=body.arg_types)
    cond.add_op(Return.build(values=cond.args[-1:]))
    rotated = stablehlo.While.build(
        *loop.result_types,
        first.type,
        inits=[*loop.inits, first],
        cond=cond,
        body=loop.regions[1].detach_block(0),
    )
    replace(loop, Inserter(loop).insert(rotated).results[:-1])
