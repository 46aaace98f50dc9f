"""The affinities that a program gives, before any is inferred."""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow, hal
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.func import functions
from refc.lowering.cleanup import CONTROL_FLOW, host_ops
from refc.lowering.rewriting import can_be_pinned, replace


def spread_affinities(module: ModuleOp) -> None:
    """Gives the affinity of a function, a loop or a branch to the ops in it."""
    for function in functions(module) if hal.device_names(module) else ():
        scopes = [op for op in host_ops(function.body) if isinstance(op, CONTROL_FLOW)]
        for scope in reversed([function, *scopes]):
            if hal.device_of(scope) is not None:
                _spread(scope)


def _spread(scope: Op) -> None:
    """What follows from a transfer in the scope stays on that transfer's device."""
    transferred: set[Value] = set()
    for op in (op for block in scope.blocks for op in host_ops(block)):
        if isinstance(op, flow.Transfer):
            if op.target != hal.device_of(scope):
                transferred.add(op.result)
        elif hal.device_of(op) is not None:
            continue
        elif not transferred.isdisjoint(op.operands):
            transferred.update(op.results, *(block.args for block in op.blocks))
        elif can_be_pinned(op) and not isinstance(op, CONTROL_FLOW):
            hal.pin(op, hal.device_of(scope))
    hal.pin(scope, None)


def strip_placement(module: ModuleOp) -> None:
    """Leaves a program that names no device."""
    module.attributes.pop(hal.DEVICES, None)
    for op in walk(module):
        hal.pin(op, None)
        if isinstance(op, flow.Transfer):
            replace(op, [op.source])
