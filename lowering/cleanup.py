"""Dead code elimination for the ops that the host runs, at any level.

xDSL's `dce` works on our IR too. Passes call this one, which is several times faster because it
stays out of kernel bodies and walks the rest once.
"""

from xdsl.ir import Block

from refc.lowering.rewriting import erase, is_used
from refc.lowering.traversal import host_ops


def remove_dead_code(block: Block) -> None:
    for op in reversed(host_ops(block)):
        if not is_used(op) and op.is_pure:
            erase(op)
