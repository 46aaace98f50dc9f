"""This pass lets flow IR that was made for a CPU be compiled for a GPU.

`fuse-attention` fuses more kinds of attention than an online softmax can run. The nests of such
a dispatch go back into the function, and are formed into dispatches as any others are:

                                        %s = flow.dispatch @contract_1(%q, %k)
    %y = flow.dispatch @contract_0  ->  %p = flow.dispatch @reduce_2(%s)
             (%q, %k, %v)               %y = flow.dispatch @contract_3(%p, %v)
"""

from collections.abc import Collection

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.upstream.func import functions
from refc.lowering.flow.form_dispatches import form_dispatches
from refc.lowering.flow.fuse_running_softmax import suits_online_softmax
from refc.lowering.flow.outline_dispatches import outline_dispatches
from refc.lowering.rewriting import Inserter, erase, replace
from refc.lowering.traversal import host_ops


def unfuse_attention(module: ModuleOp) -> None:
    """Splits each attention dispatch that `fuse-running-softmax` would not have formed."""
    unsuited: set[Op] = {
        op
        for op in module.ops
        if isinstance(op, flow.Executable) and op.kind is flow.DispatchKind.ATTENTION
        if not suits_online_softmax(ops_of(op.body))
    }
    form_again(module, unsuited)


def form_again(module: ModuleOp, executables: Collection[Op]) -> None:
    """Replaces the dispatches of these executables by those that their nests form by default."""
    if executables:
        inline_executables(module, executables)
        form_dispatches(module)
        outline_dispatches(module)


def inline_executables(module: ModuleOp, executables: Collection[Op]) -> None:
    """Puts the ops of each executable in place of its dispatches, and erases it."""
    for function in functions(module):
        for op in host_ops(function.body):
            if isinstance(op, flow.Dispatch) and op.function in executables:
                _inline(op)
    for executable in executables:
        erase(executable)


def _inline(dispatch: flow.Dispatch) -> None:
    body, inserter = dispatch.function.body, Inserter(dispatch)
    copies: dict[Value, Value] = dict(zip(body.args, dispatch.operands, strict=False))
    for op in ops_of(body)[:-1]:
        if isinstance(op, flow.TieShape):  # In the function, a tensor has its sizes already.
            copies[op.result] = copies[op.source]
        else:
            inserter.insert(op.clone(copies))
    replace(dispatch, [copies[value] for value in yielded(body)])
