"""Keeps the writes to globals behind the checks, so that a call which fails one changes no state.

    %new = update %table                 flow.assert %ok
    flow.assert %ok              ->      %new = update %table
    store %new, @table                   store %new, @table

The update writes straight into the global's storage. If a check needs its result, it cannot wait,
and `elide-copies` leaves it a copy to write to.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import flow, stream
from refc.dialects.core.op import Op, Value, captures, ops_of, walk
from refc.dialects.stream.donation import Borrow
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import Func, functions
from refc.lowering.cleanup import CONTROL_FLOW
from refc.lowering.rewriting import move_before
from refc.lowering.stream.copy_on_write import taken_operands

EFFECTS = flow.Assert, stream.AsyncCall  # the ops that may end a call


def delay_writes(module: ModuleOp) -> None:
    """Moves each update of a global behind the checks and host calls that do not need it."""
    for function in functions(module):
        ops = ops_of(function.body)
        if not any(isinstance(op, Borrow) for op in ops):
            continue
        end = last_position_of(function.body, *EFFECTS) + 1
        needed, late, moved = _needed_by_effects(ops[:end]), set[Value](), list[Op]()
        for op in ops[:end]:
            writes = any(isinstance(op.operands[n].owner, Borrow) for n in taken_operands(op))
            if op not in needed and (writes or not late.isdisjoint(_inputs(op))):
                late.update(op.results)
                moved.append(op)
        move_before(moved, ops[end])


def last_position_of(block: Block, *kinds: type[Op]) -> int:
    """That of the last op which is or holds one of these, or -1."""
    holds = [any(isinstance(inner, kinds) for inner in walk(op)) for op in ops_of(block)]
    return max((position for position, found in enumerate(holds) if found), default=-1)


def _inputs(op: Op) -> list[Value]:
    return [*op.operands, *captures(op)]


def _needed_by_effects(ops: list[Op]) -> set[Op]:
    needed, used = set[Op](), set[Value]()
    for op in reversed(ops):
        if not used.isdisjoint(op.results) or any(isinstance(x, EFFECTS) for x in walk(op)):
            needed.add(op)
            used.update(_inputs(op))
    return needed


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
