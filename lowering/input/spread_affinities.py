"""Moves the affinity of a function that will be inlined on to the ops in it.

Inlining drops the function, and its affinity would go with it. An op that has an affinity keeps
it, what follows from a transfer stays on that device, and constants go wherever they are used.

    func private @f(%x) {affinity = @b} {         func private @f(%x) {
      %y = tanh %x                          ->      %y = tanh %x {affinity = @b}
    }                                             }
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.iree import hal
from refc.dialects.upstream.func import Call, Func, functions
from refc.lowering.rewriting import can_be_pinned
from refc.lowering.traversal import CONTROL_FLOW, host_inputs, host_ops, values_defined_by


def spread_affinities(module: ModuleOp) -> None:
    """Gives the affinity of a function that will be inlined to the ops in it."""
    if hal.device_names(module):
        called = {op.function for op in walk(module) if isinstance(op, Call)}
        for function in functions(module):
            if function in called or function.sym_visibility != "public":
                spread_within(function)


def spread_within(function: Func) -> None:
    """Moves the affinities of the function, its loops and its branches to their ops."""
    scopes = [op for op in host_ops(function.body) if isinstance(op, CONTROL_FLOW)]
    for scope in reversed([function, *scopes]):
        if hal.device_of(scope) is not None:
            _spread(scope)


def _spread(scope: Op) -> None:
    """Pins the unpinned ops in `scope` to its device, or to that of a transfer before them."""
    moved: dict[Value, str] = {}
    for op in (op for block in scope.blocks for op in host_ops(block)):
        target = next((moved[value] for value in host_inputs(op) if value in moved), None)
        if isinstance(op, flow.Transfer):
            target = None if op.target == hal.device_of(scope) else op.target
        elif hal.device_of(op) is not None:
            continue
        elif op.operands and can_be_pinned(op) and not isinstance(op, CONTROL_FLOW):
            hal.pin(op, target or hal.device_of(scope))
        if target:
            moved.update(dict.fromkeys(values_defined_by(op), target))
    hal.pin(scope, None)
