"""Puts the ops of each dispatch that an input has formed back into its function.

IREE groups ops for its own code generator, and a group may hold what none of refc's schedules
takes. So refc forms its own dispatches. The interpreter runs IREE's as they are, and IR that refc
has printed skips this pass.

    flow.executable @f(%a) { %b = tanh %a }
    %y = flow.dispatch @f(%x)                    ->    %y = tanh %x
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow
from refc.dialects.core.op import Value, ops_of, walk
from refc.dialects.upstream.func import Caller
from refc.lowering.rewriting import Inserter, copy_body, erase, replace


def inline_dispatches(module: ModuleOp) -> None:
    """Replaces each dispatch of an input by its ops, and drops the executables."""
    for op in reversed(walk(module)):
        if isinstance(op, flow.Dispatch):
            _replace(op, copy_body(op.function.body, op.scalars + op.ins + op.outs, op))
        elif isinstance(op, flow.DispatchRegion):
            _replace(op, copy_body(op.body, (), op))
    if executables := [op for op in ops_of(module.body.block) if isinstance(op, flow.Executable)]:
        called = {op.callee for op in walk(module) if isinstance(op, Caller)}
        for op in executables:
            if op.sym_name not in called:
                erase(op)


def _replace(op: flow.Dispatch | flow.DispatchRegion, values: Sequence[Value]) -> None:
    """Gives each result the sizes that the dispatch declares."""
    results = list(values)
    for n, value in enumerate(values):
        if sizes := op.dynamic_sizes(n):
            view = flow.Reshape.build(value.type, source=value, sizes=sizes)
            results[n] = Inserter(op).insert(view).result
    replace(op, results)
