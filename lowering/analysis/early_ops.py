"""Finds the ops that the host can run before any work: they need only the arguments' sizes."""

from refc.dialects import flow
from refc.dialects.core.op import Op, Value, ops_of
from refc.dialects.upstream import arith, tensor
from refc.dialects.upstream.func import Func
from refc.lowering.traversal import host_ops


def early_ops(function: Func) -> list[Op]:
    """Lists that scalar arithmetic, and the checks on it, in program order."""
    known: set[Value] = set(function.body.args)
    early = []
    for op in host_ops(function.body):
        is_check = isinstance(op, flow.Assert) and op.parent is function.body
        is_scalar = isinstance(op, arith.Arithmetic | arith.Constant | tensor.Dim)
        if (is_check or is_scalar) and known.issuperset(op.operands):
            known.update(op.results)
            early.append(op)
    return early


def first_late_op(function: Func, early: list[Op]) -> Op:
    """Returns the function's first op that is not among the `early` ones."""
    hoisted = set(early)
    return next(op for op in ops_of(function.body) if op not in hoisted)
