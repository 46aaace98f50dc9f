"""Lets a function write the globals that it stores, where it used to return their new values.

After `thread-globals`, a stored global is both an argument and a result, so each call would make a
new buffer for it. A global of static shape can keep one storage, which the function borrows.

    %g = import %global                 %g = borrow %global
    %new = dispatch ins(%g) ...   ->    %new = dispatch ins(%g) ...
    %t = export %new                    write_back %new, %global
    return %t                           return
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stream
from refc.dialects.core.op import last_op, ops_of, yielded
from refc.dialects.iree import hal
from refc.dialects.iree.globals import GIVES, given, list_globals, taken
from refc.dialects.scalar.expression import constant
from refc.dialects.upstream.func import Func, functions
from refc.lowering.rewriting import Inserter, erase, replace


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
    top, borrows = Inserter(ops_of(body)[0]), {}
    for variable in donated:
        size = top.emit(constant((variable.tensor.count or 0) * variable.tensor.element.bytes))
        borrow = stream.Borrow.build(
            stream.UNPLACED, tensor=arguments[variable], size=size, encoding=variable.tensor
        )
        borrows[variable] = top.insert(hal.pin(borrow, hal.device_of(variable)))
    for variable, borrow in borrows.items():
        for op in [use.operation for use in borrow.tensor.uses]:
            if type(op) is stream.Import:
                replace(op, borrow.results)
        export = results[variable].owner
        assert isinstance(export, stream.Export)
        write = stream.WriteBack.build(
            source=export.source, tensor=borrow.tensor, encoding=variable.tensor
        )
        Inserter(end).insert(write)
        erase(export)
    function.update_signature()
    list_globals(function, GIVES, kept)
