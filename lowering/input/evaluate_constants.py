"""Computes once whatever does not depend on a call's arguments.

Initializers and constant expressions run in the interpreter now, within a budget of bytes. What is
over the budget, or reads a parameter, moves to an initializer that runs as the module loads. An
expression that is larger than its data, such as a broadcast, stays: it is cheaper to recompute.

    %w = constant dense<[1.0, 4.0]>
    %s = sqrt %w                        ->    %s = constant dense<[1.0, 2.0]>
    %y = multiply %x, %s                      %y = multiply %x, %s
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import flow, stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value, last_op, walk
from refc.dialects.core.types import INDEX, ElementType, TensorType, element_of
from refc.dialects.iree import hal
from refc.dialects.iree.globals import Global, Load, Store, set_initial_value
from refc.dialects.iree.parameters import is_parameter
from refc.dialects.upstream import func
from refc.dialects.upstream.func import Func, Initializer, functions, initializers
from refc.errors import CompileError, Error
from refc.lowering.analysis.constants import bytes_of, can_move, can_run_early
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.input.utils.evaluator import Evaluator, OverBudget
from refc.lowering.input.utils.globals import has_state, resolve_globals, unused_names
from refc.lowering.input.utils.weight_layout import lay_out_weights, rearranged_weights
from refc.lowering.rewriting import Inserter, erase
from refc.lowering.traversal import host_inputs, host_ops

DEFAULT_BUDGET = 256 << 20  # The interpreter may touch this many bytes for one module.


def evaluate_constants(module: ModuleOp, budget: int = DEFAULT_BUDGET) -> None:
    """Runs initializers and constant expressions now, or at load if they are over the budget."""
    if budget < 0:
        raise CompileError("the budget of constant evaluation is a number of bytes, from 0")
    evaluator = Evaluator(budget)
    if has_state(module):
        resolve_globals(module)
        _run_initializers(module, evaluator)
        resolve_globals(module)
    for function in functions(module):
        _fold(function, module, evaluator)


def _run_initializers(module: ModuleOp, evaluator: Evaluator) -> None:
    waiting: set[Global] = set()  # An initializer that is left for the load uses these.
    for initializer in initializers(module):
        ops = walk(initializer.body)
        used = {op.variable for op in ops if isinstance(op, Load | Store)}
        if not (waiting.isdisjoint(used) and can_run_early(ops) and _ran(initializer, evaluator)):
            waiting |= used
            continue
        places = _placements(ops)
        for store in (op for op in ops if isinstance(op, Store)):
            variable = store.variable
            if (value := evaluator.globals.pop(variable, None)) is not None:
                elements = DenseAttr.of(np.asarray(value), variable.tensor.element)
                set_initial_value(variable, elements)
            place = places.get(store.value) or hal.device_of(initializer)
            hal.pin(variable, hal.device_of(variable) or place)
        erase(initializer)


def _ran(initializer: Initializer, evaluator: Evaluator) -> bool:
    """Tries an initializer. One that fails is left to fail at load, as on the reference."""
    try:
        evaluator.run(initializer.body)
    except (OverBudget, Error, MemoryError):
        evaluator.globals.clear()
        return False
    return True


def _placements(ops: Iterable[Op]) -> dict[Value, str]:
    """Returns the device on which the program would have left each value, if it says."""
    places: dict[Value, str] = {}
    for op in ops:
        holder = op.variable if isinstance(op, Load) else op
        own = op.target if isinstance(op, flow.Transfer) else hal.device_of(holder)
        if place := own or next((places[x] for x in op.operands if x in places), None):
            places.update(dict.fromkeys(op.results, place))
    return places


def _constant_data(function: Func) -> dict[Value, int]:
    """Returns the bytes of data behind each constant expression, which are at most its size.

    Splats and iotas have none. An expression larger than its data is cheaper to compute
    where it is used than to read from memory.
    """
    data: dict[Value, int] = {}
    for op in host_ops(function.body):
        if isinstance(op, Load):
            is_settled = not (op.variable.is_mutable or isinstance(function, Initializer))
            if is_settled and _is_sized(op.result):
                data[op.result] = bytes_of(op.result)
        elif all(x in data for x in op.operands) and all(map(_is_sized, op.results)):
            inputs = set(host_inputs(op))
            if inputs <= data.keys() and can_move(op):
                held = op.properties.get("value")
                is_data = not held.is_splat if isinstance(held, DenseAttr) else is_parameter(held)
                total = bytes_of(op.result) if is_data else sum(data[x] for x in inputs)
                data.update((result, min(total, bytes_of(result))) for result in op.results)
    return data


def _is_sized(value: Value) -> bool:
    type = value.type
    return type.is_static if isinstance(type, TensorType) else isinstance(type, ElementType)


def _roots(ops: Sequence[Op], data: dict[Value, int]) -> list[Value]:
    """Lists the largest expressions that are worth storing and that the function still uses."""
    weights = rearranged_weights(ops)

    def is_worth_storing(value: Value) -> bool:
        is_data = data.get(value) == bytes_of(value) > 0
        return is_data and element_of(value) is not INDEX and value not in weights

    roots: list[Value] = []
    used: set[Value] = set()
    for op in reversed(ops):
        wanted = [result for result in op.results if result in used]
        computes = op.operands and not isinstance(op, flow.Transfer)
        if wanted and computes and all(map(is_worth_storing, wanted)):
            roots += wanted
        elif wanted or not op.is_pure:
            used.update(host_inputs(op))
    return roots[::-1]


def _slice(ops: Sequence[Op], values: Collection[Value]) -> list[Op]:
    """Lists the ops that compute `values`, in program order."""
    needed, found = set(values), []
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            needed.update(host_inputs(op))
            found.append(op)
    return found[::-1]


def _fold(function: Func, module: ModuleOp, evaluator: Evaluator) -> None:
    data = _constant_data(function)
    if not any(data.values()):
        return
    lay_out_weights(function, data)
    ops = host_ops(function.body)
    roots = _roots(ops, data)
    late, failed = _evaluate(_slice(ops, roots), evaluator)
    places = _placements(ops) if roots else {}
    hoisted = [root for root in roots if root in late and root not in failed]
    new: dict[Value, Op] = {}
    if hoisted and not isinstance(function, Initializer):
        variables = _hoist(_slice(ops, hoisted), hoisted, function, module)
        for root, variable in zip(hoisted, variables, strict=True):
            new[root] = Load.build(root.type, symbol=variable.sym_name)
            hal.pin(variable, places.get(root))
    for root in roots:
        if root not in late and root not in failed:
            value = DenseAttr.of(evaluator[root], element_of(root))
            new[root] = hal.pin(stablehlo.Constant.build(root.type, value=value), places.get(root))
    for root, op in new.items():
        assert isinstance(root.owner, Op)
        root.replace_all_uses_with(Inserter(root.owner).insert(op).result)
    remove_dead_code(function.body)
    for op in ops:
        if isinstance(op, Load) and not op.result.uses:
            erase(op)


def _evaluate(ops: Sequence[Op], evaluator: Evaluator) -> tuple[set[Value], set[Value]]:
    """Runs the ops. Returns the values that must wait for the load, and those that fail."""
    late: set[Value] = set()
    failed: set[Value] = set()
    for op in ops:
        if not failed.isdisjoint(inputs := host_inputs(op)):
            failed.update(op.results)
        elif _waits_for_load(op) or not late.isdisjoint(inputs):
            late.update(op.results)
        else:
            try:
                evaluator.step(op)
            except (OverBudget, MemoryError):
                late.update(op.results)
            except Error:
                failed.update(op.results)
    return late, failed


def _waits_for_load(op: Op) -> bool:
    return isinstance(op, Load) or is_parameter(op.properties.get("value"))


def _hoist(
    ops: Sequence[Op], values: Sequence[Value], function: Func, module: ModuleOp
) -> list[Global]:
    """Adds a last initializer, which computes `values` into new globals."""
    body, names = Block([func.Return.build()]), unused_names(module, "hoisted")
    initializer = Initializer.build(body=body)
    initializer.location = last_op(body).location = function.location
    module.body.block.add_op(initializer)
    inserter, copies, variables = Inserter(last_op(body)), dict[Value, Value](), []
    for op in ops:
        inserter.insert(op.clone(copies))
    for value, name in zip(values, names, strict=False):
        variable = Global.build(sym_name=name, sym_visibility="private", held=value.type)
        variables.append(Inserter(function).insert(variable))
        inserter.insert(Store.build(value=copies[value], symbol=name))
    return variables
