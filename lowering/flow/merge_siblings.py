"""This pass makes one dispatch of products that multiply one input by weights of one shape.

The queries, keys and values of attention are such siblings, as are a gated layer's two halves. In
one dispatch, no thread waits between them, and each product prefetches the next one's weights. The
weights stay where they are, so they may be arguments:

    %q = flow.dispatch.region { matmul %x, %a }       %q, %k = flow.dispatch.region {
    %k = flow.dispatch.region { matmul %x, %b }   ->    %q = matmul %x, %a
                                                        %k = matmul %x, %b
                                                      }
"""

from collections.abc import Sequence

from xdsl.ir import Block

from refc.dialects import flow
from refc.dialects.core.op import Op, captures, ops_of
from refc.dialects.iree import hal
from refc.dialects.iree.hints import hint_of
from refc.lowering.analysis.grouping import stages_of_regions
from refc.lowering.analysis.siblings import as_siblings
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.form_dispatches import join_regions
from refc.lowering.rewriting import move_before
from refc.lowering.traversal import CONTROL_FLOW, host_blocks

_MOST_SIBLINGS = 4  # This bounds the size of a kernel, which has an epilogue for each.
_FARTHEST = 24  # A sibling is looked for among so many ops after the last.


@function_pass
def merge_siblings(body: Block) -> None:
    """Puts products of one input with weights of one shape in one dispatch."""
    for block in host_blocks(body):
        for op in ops_of(block):
            if op.parent is block and _may_merge(op, op):
                assert isinstance(op, flow.DispatchRegion)
                siblings = [op]
                while len(siblings) < _MOST_SIBLINGS and (found := _next_sibling(siblings)):
                    siblings.append(found)
                if len(siblings) > 1:
                    # A result that only a later sibling reads still passes through memory.
                    join_regions(siblings, block, flow.DispatchKind.SIBLINGS, stores_all=True)


def _may_merge(op: Op, first: Op) -> bool:
    if not (isinstance(op, flow.DispatchRegion) and op.kind is flow.DispatchKind.CONTRACTION):
        return False
    return not any(map(hint_of, op.body.ops)) and hal.device_of(op) == hal.device_of(first)


def _next_sibling(siblings: Sequence[flow.DispatchRegion]) -> flow.DispatchRegion | None:
    """Finds one, and moves after it the ops on the way that use the results of those so far."""
    op, users, inputs = siblings[-1].next_op, list[Op](), set(captures(siblings[0]))
    for _ in range(_FARTHEST):
        if not isinstance(op, Op) or _is_barrier(op):
            break
        used = {*op.operands, *captures(op)}
        sources = {value.owner for value in used}
        if used & inputs and sources.isdisjoint(users) and _may_merge(op, siblings[0]):
            assert isinstance(op, flow.DispatchRegion)
            if as_siblings(stages_of_regions([*siblings, op])):
                assert op.next_op
                move_before(users, op.next_op)
                return op
        if not sources.isdisjoint([*siblings, *users]):
            if not op.is_pure:
                break
            users.append(op)
        op = op.next_op
    return None


def _is_barrier(op: Op) -> bool:
    """Returns whether a product must stay ahead of `op`, which may update or await its input."""
    if isinstance(op, flow.DispatchRegion):
        return op.kind is None or op.kind in flow.DispatchKind.IN_PLACE
    is_passable = op.is_pure or isinstance(op, flow.Assert)
    return not is_passable or op.is_terminator or isinstance(op, (flow.Transfer, *CONTROL_FLOW))
