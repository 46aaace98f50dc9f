"""Moves the writes to globals behind the checks, so that a call which fails one changes no state.

    %new = update %table                 flow.assert %ok
    flow.assert %ok              ->      %new = update %table
    write_back %new, %global             write_back %new, %global

The update writes straight into the global's storage. If a check needs its result, it cannot wait,
and `elide-copies` leaves it a copy to write to.
"""

from xdsl.ir import Block

from refc.dialects import stream
from refc.dialects.core.op import Op, Value, captures, ops_of, walk
from refc.lowering.analysis.global_writes import FALLIBLE, last_position_of
from refc.lowering.analysis.storage import taken_operands
from refc.lowering.cleanup import function_pass
from refc.lowering.rewriting import move_before


@function_pass
def delay_writes(body: Block) -> None:
    """Moves each update of a global behind the checks and host calls that do not need it."""
    ops = ops_of(body)
    if not any(isinstance(op, stream.Borrow) for op in ops):
        return
    end = last_position_of(body, *FALLIBLE) + 1
    needed, late, moved = _needed_by_checks(ops[:end]), set[Value](), list[Op]()
    for op in ops[:end]:
        taken = (op.operands[n].owner for n in taken_operands(op))
        writes = any(isinstance(source, stream.Borrow) for source in taken)
        if op not in needed and (writes or not late.isdisjoint(_inputs(op))):
            late.update(op.results)
            moved.append(op)
    move_before(moved, ops[end])


def _inputs(op: Op) -> list[Value]:
    return [*op.operands, *captures(op)]


def _needed_by_checks(ops: list[Op]) -> set[Op]:
    """Returns the ops that may fail, and those whose results they depend on."""
    needed, used = set[Op](), set[Value]()
    for op in reversed(ops):
        if not used.isdisjoint(op.results) or any(isinstance(x, FALLIBLE) for x in walk(op)):
            needed.add(op)
            used.update(_inputs(op))
    return needed
