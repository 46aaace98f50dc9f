"""This module moves out of a loop the ops that no kernel can hold, if each step repeats them alike.

Those are constants, bitcasts, and the checks of dynamic sizes that a slice makes:

    while (%i = 0) { %i < %n }               assert %size >= 1 or not 0 < %n
    do { assert %size >= 1; ... }     ->     while (%i = 0) { %i < %n } do { ... }
"""

from refc.dialects import flow
from refc.dialects.core.op import ops_of
from refc.dialects.iree import parameters
from refc.dialects.upstream import arith, scf
from refc.dialects.upstream.arith import expression_of
from refc.lowering.analysis.last_uses import is_defined_in
from refc.lowering.flow.sequences.trip_counts import is_invariant
from refc.lowering.linalg.builder.host import traced
from refc.lowering.rewriting import Inserter, copy_body, move_before
from refc.lowering.traversal import has_effects, host_ops


def hoist_constants(loop: scf.While) -> None:
    """Moves constants, and bitcasts of outer tensors, ahead of the loop."""
    for op in (op for block in loop.blocks for op in host_ops(block)):
        is_source = isinstance(op, arith.Constant | parameters.Constant | flow.Bitcast)
        if is_source and not any(is_defined_in(value, loop) for value in op.operands):
            move_before([op], loop)


def hoist_checks(loop: scf.While) -> None:
    """Makes once, if the loop takes any step, the invariant checks that are its first effects."""
    if any(map(has_effects, ops_of(loop.before))):
        return
    ahead, runs = Inserter(loop), None
    for op in filter(has_effects, ops_of(loop.after)):
        if not isinstance(op, flow.Assert):
            return
        holds, *shown = operands = [traced(x, loop.is_ancestor) for x in op.operands]
        if not all(is_invariant(x, loop) for x in operands):
            return
        if runs is None:
            runs = expression_of(copy_body(loop.before, loop.inits, loop)[0])
        op.operands = [ahead.emit(x) for x in (holds | ~runs, *shown)]
        move_before([op], loop)
