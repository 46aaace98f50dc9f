"""Hoisting of size arithmetic."""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow
from refc.dialects.core.op import Op, Value, ops_of
from refc.dialects.upstream import arith, tensor
from refc.dialects.upstream.func import Func, functions
from refc.lowering.cleanup import host_ops
from refc.lowering.rewriting import move_before


def hoist_sizes(module: ModuleOp) -> None:
    """Moves the scalars that follow from the arguments' sizes, and their checks, to the top.

    One arena can then be sized before any work starts.
    """
    for function in functions(module):
        early = early_ops(function)
        hoisted = set(early)
        move_before(early, next(op for op in ops_of(function.body) if op not in hoisted))


def early_ops(function: Func) -> list[Op]:
    """Those that the host can run before any work: they need only the sizes of the arguments."""
    known: set[Value] = set(function.body.args)
    early = []
    for op in host_ops(function.body):
        is_check = isinstance(op, flow.Assert) and op.parent is function.body
        is_scalar = isinstance(op, arith.Arithmetic | arith.Constant | tensor.Dim)
        if (is_check or is_scalar) and known.issuperset(op.operands):
            known.update(op.results)
            early.append(op)
    return early
