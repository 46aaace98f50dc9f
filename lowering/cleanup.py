"""This module removes dead code among the host's ops, and wraps the passes that leave some.

xDSL's `dce` works on our IR too. Passes call this one, which is several times faster because it
stays out of kernel bodies and walks the rest once.
"""

from collections.abc import Callable
from functools import wraps

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects.core.op import Op
from refc.dialects.upstream.func import functions
from refc.lowering.rewriting import erase, is_used
from refc.lowering.traversal import host_ops


def remove_dead_code(block: Block) -> None:
    for op in reversed(host_ops(block)):
        if not is_used(op) and op.is_pure:
            erase(op)


def function_pass(rewrite: Callable[[Block], None]) -> Callable[[ModuleOp], None]:
    """Makes a pass that rewrites the body of each function, and then removes its dead code."""

    @wraps(rewrite)
    def run(module: ModuleOp) -> None:
        for function in functions(module):
            rewrite(function.body)
            remove_dead_code(function.body)

    return run


def op_pass(rewrite: Callable[[Op], None]) -> Callable[[ModuleOp], None]:
    """Makes a function pass that offers each of the host's ops to `rewrite`, once and in order."""

    @wraps(rewrite)
    def run(body: Block) -> None:
        for op in host_ops(body):
            rewrite(op)

    return function_pass(run)
