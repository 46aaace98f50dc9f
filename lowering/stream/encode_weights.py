"""This pass chooses the weights that are stored in panels, and marks them with that encoding.

A CPU's contraction reads one factor a panel of columns at a time, and copies each panel into that
order first. A constant can be stored so from the start, if nothing else reads it. The mark leaves
the width of a panel open, for `pack-weights` to fill in:

    %w = constant                 ->    %w = constant {refc.encoding = "panels"}
    dispatch @matmul(%x, %w)            dispatch @matmul(%x, %w)
"""

from functools import cache

from xdsl.dialects.builtin import ModuleOp, StringAttr

from refc.dialects import flow, linalg, stream
from refc.dialects.core.op import ops_of
from refc.dialects.scalar.expression import reads_in
from refc.dialects.upstream.func import functions
from refc.lowering.traversal import host_ops

ENCODING, PANELS = "refc.encoding", StringAttr("panels")
Argument = tuple[str, int]  # This names an executable, and a position among its arguments.


def encode_weights(module: ModuleOp) -> None:
    """Marks each constant that is only a factor of one contraction, to be stored in panels."""
    executables = {op.sym_name: op for op in module.ops if isinstance(op, flow.Executable)}
    factors_of = cache(lambda name: _factors(executables[name]))
    for function in functions(module):
        for op in host_ops(function.body):
            argument = sole_argument(op) if isinstance(op, stream.Constant) else None
            if argument and argument[1] in factors_of(argument[0]):
                op.attributes[ENCODING] = PANELS


def sole_argument(constant: stream.Constant) -> Argument | None:
    """Returns the one argument that a constant is passed as. With more, packing would copy it."""
    found = {
        (use.operation.callee, use.index) if isinstance(use.operation, stream.CmdDispatch) else None
        for use in constant.result.uses
    }
    return found.pop() if len(found) == 1 else None


def _factors(executable: flow.Executable) -> set[int]:
    """Returns the positions of the arguments that a contraction multiplies."""
    nests = (op.nest for op in ops_of(executable.body) if isinstance(op, linalg.Generic))
    tensors = {node.tensor for nest in nests for node in reads_in(*nest.factors() or ())}
    return {n for n, argument in enumerate(executable.body.args) if argument in tensors}
