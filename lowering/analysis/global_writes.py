"""."""

from xdsl.ir import Block

from refc.dialects import flow, stream
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.stream.donation import Borrow
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import Func
from refc.lowering.traversal import CONTROL_FLOW

EFFECTS = flow.Assert, stream.AsyncCall  # the ops that may end a call


def last_position_of(block: Block, *kinds: type[Op]) -> int:
    """That of the last op which is or holds one of these, or -1."""
    holds = [any(isinstance(inner, kinds) for inner in walk(op)) for op in ops_of(block)]
    return max((position for position, found in enumerate(holds) if found), default=-1)


def path_to_first_write(function: Func) -> list[Op]:
    """The first command that may write a global, after the execute region that holds it."""
    if not any(isinstance(op, Borrow) for op in ops_of(function.body)):
        return []
    for op in filter(_writes_global, ops_of(function.body)):
        inner = [] if isinstance(op, CONTROL_FLOW) else filter(_writes_global, walk(op)[1:])
        return [op, *list(inner)[:1]]
    return []


def _writes_global(op: Op) -> bool:
    """A loop may write any storage that it carries."""
    written = [x for inner in walk(op) if isinstance(inner, stream.Work) for x in inner.written]
    written += (x for inner in walk(op) if isinstance(inner, scf.While) for x in inner.inits)
    return any(map(_is_borrowed, written))


def _is_borrowed(value: Value) -> bool:
    op = value.owner
    return _is_borrowed(op.source) if isinstance(op, stream.Subview) else isinstance(op, Borrow)
