"""Finds where a function may fail, and where it first writes a global.

A call that fails before its first write leaves the module's state as it was. The stream passes
arrange for that where they can, and the runtime is told where the first write is.
"""

from xdsl.ir import Block

from refc.dialects import flow, stream
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import Func
from refc.lowering.traversal import CONTROL_FLOW

FALLIBLE = flow.Assert, stream.AsyncCall  # These ops may end a call with an error.


def last_position_of(block: Block, *kinds: type[Op]) -> int:
    """Returns the position of the last op that is or holds one of these kinds, or else -1."""
    holds = [any(isinstance(inner, kinds) for inner in walk(op)) for op in ops_of(block)]
    return max((position for position, found in enumerate(holds) if found), default=-1)


def path_to_first_write(function: Func) -> list[Op]:
    """Returns the first command that may write a global, after the execute region around it."""
    if not any(isinstance(op, stream.Borrow) for op in ops_of(function.body)):
        return []
    for op in filter(_writes_global, ops_of(function.body)):
        inner = [] if isinstance(op, CONTROL_FLOW) else filter(_writes_global, walk(op)[1:])
        return [op, *list(inner)[:1]]
    return []


def _writes_global(op: Op) -> bool:
    """Returns whether `op` may write a global. A loop may write any storage that it carries."""
    written = [x for inner in walk(op) if isinstance(inner, stream.Work) for x in inner.written]
    written += (x for inner in walk(op) if isinstance(inner, scf.While) for x in inner.inits)
    return any(map(_is_borrowed, written))


def _is_borrowed(value: Value) -> bool:
    op = value.owner
    return (
        _is_borrowed(op.source) if isinstance(op, stream.Subview) else isinstance(op, stream.Borrow)
    )
