"""Makes globals the arguments and results of the functions that use them.

Every later pass then sees only values, and can ignore the order of loads and stores. The runtime
holds the globals between calls. Loops carry the globals that they store, branches yield them, and
an initializer becomes an ordinary function that the runtime calls as it loads the module.

    func @step() {                       func @step(%n) -> tensor<i32> {
      %n = util.global.load @count   ->
      %m = add %n, %one                    %m = add %n, %one
      util.global.store %m, @count }       return %m }
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.op import Op, Value, last_op, ops_of, walk, yielded
from refc.dialects.iree.globals import (
    GIVES,
    IS_INITIALIZER,
    TAKES,
    Global,
    Load,
    Store,
    holds_handles,
    list_globals,
)
from refc.dialects.stablehlo.common import Return
from refc.dialects.upstream.func import Func, functions, initializers
from refc.lowering.boxing import Boxer
from refc.lowering.input.utils.globals import has_state, resolve_globals, unused_names
from refc.lowering.rewriting import Inserter, copy_body, erase, rebuild, replace

Current = dict[Global, Value]  # This is what each global holds at some point of a function.


def thread_globals(module: ModuleOp) -> None:
    """Passes a function the globals that it uses, and makes it return those that it stores."""
    if not has_state(module) or holds_handles(module):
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


def _named_in(root: Op | Block, *kinds: type[Load | Store]) -> list[Global]:
    return list(dict.fromkeys(op.variable for op in walk(root) if isinstance(op, kinds)))


def _thread_function(function: Func) -> None:
    used, stored = _named_in(function, Load, Store), _named_in(function, Store)
    if not used:
        return
    function.require(TAKES not in function.attributes, "its globals are not arguments already")
    for op in reversed(walk(function)):
        if isinstance(op, stablehlo.While) and _named_in(op.cond, Store):
            _rotate(op)
    body = function.body
    _thread_block(body, _as_arguments(body, used), stored)
    function.update_signature()
    list_globals(function, TAKES, used)
    list_globals(function, GIVES, stored)


def _as_arguments(block: Block, variables: Sequence[Global]) -> Current:
    return {v: block.insert_arg(v.tensor, len(block.args)) for v in variables}


def _thread_block(block: Block, current: Current, results: Sequence[Global]) -> None:
    for op in ops_of(block):
        if isinstance(op, Load):
            replace(op, [Boxer(op).unbox(current[op.variable], op.result.type)])
        elif isinstance(op, Store):
            current[op.variable] = Boxer(op).box(op.value)
            erase(op)
        elif op.regions:
            _thread_regions(op, current)
    if results:
        last_op(block).operands = [*yielded(block), *(current[v] for v in results)]


def _thread_regions(op: Op, current: Current) -> None:
    """Makes a loop carry the globals that it stores, and each arm of a branch yield them."""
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


def _rotate(loop: stablehlo.While) -> None:
    """Moves a condition that stores to before the loop and to the end of its body.

    A condition can yield only its verdict, so it has no way to pass on what it has stored.
    """
    body, end = loop.body, last_op(loop.body)
    [first] = copy_body(loop.cond, loop.inits, loop)
    end.operands = [*end.operands, *copy_body(loop.cond, end.operands, end)]
    body.insert_arg(first.type, len(body.args))
    cond = Block(arg_types=body.arg_types)
    cond.add_op(Return.build(values=cond.args[-1:]))
    types, inits = [*loop.result_types, first.type], [*loop.inits, first]
    loop.regions[1].detach_block(body)
    rotated = stablehlo.While.build(*types, inits=inits, cond=cond, body=body)
    replace(loop, Inserter(loop).insert(rotated).results[:-1])
