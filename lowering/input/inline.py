"""Replaces every call by the body of its callee, and drops the private functions.

Fusion and allocation see one function at a time, and the runtime has no call stack. Nested calls
can multiply a program's size, so the size is counted first, and too large a program is refused.

    func private @double(%a) { %b = add %a, %a; return %b }
    %y = call @double(%x)                                     ->    %y = add %x, %x
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.op import Op, walk
from refc.dialects.upstream.func import Call, Function, entry_points, functions, initializers
from refc.lowering.rewriting import copy_body, erase, replace

MAX_OPS = 1_000_000


def inline(module: ModuleOp) -> None:
    """Replaces every call by the callee's body, and drops the private functions."""
    entries = [*initializers(module), *entry_points(module)]
    sizes: dict[Op, int] = {}
    total = 0
    for function in entries:
        total += _inlined_size(function, sizes)
        if total > MAX_OPS:
            raise function.error(f"brings the program over {MAX_OPS} ops once calls are inlined")
    for caller in sizes:  # Callees come before their callers.
        for call in reversed(walk(caller)):  # A composite may hold calls in its regions.
            if isinstance(call, Call):
                replace(call, copy_body(call.function.body, call.arguments, call))
    for function in functions(module):
        if function not in entries:
            erase(function)


def _inlined_size(function: Function, sizes: dict[Op, int]) -> int:
    if function not in sizes:
        ops = walk(function)
        callees = (op.function for op in ops if isinstance(op, Call))
        sizes[function] = len(ops) + sum(_inlined_size(callee, sizes) for callee in callees)
    return sizes[function]
