"""Drops the clones of `copy-on-write` whose source has no later use.

This is what makes an update in place cost no more than the elements that it changes. A clone stays
if its source is an argument or a constant, comes from outside a loop, or is a global that a failing
check must find unchanged.

    %a = async.dispatch ...                  %a = async.dispatch ...
    %own = async.clone %a              ->
    %b = async.dispatch outs(%own)           %b = async.dispatch outs(%a)
"""

from xdsl.ir import Block

from refc.dialects import flow, stream
from refc.dialects.core.op import ops_of
from refc.lowering.analysis.global_writes import last_position_of
from refc.lowering.analysis.last_uses import LastUses
from refc.lowering.analysis.storage import is_temporary, origin
from refc.lowering.cleanup import function_pass
from refc.lowering.rewriting import replace
from refc.lowering.traversal import host_blocks, positions_in


@function_pass
def elide_copies(body: Block) -> None:
    """Drops a clone that is the last use of a value which the function owns or has borrowed."""
    last_check, uses = last_position_of(body, flow.Assert), LastUses()
    for block in host_blocks(body):
        positions = positions_in(block)
        for op in (op for op in ops_of(block) if isinstance(op, stream.AsyncClone)):
            # Without its clone, a global would change before the last check has passed.
            is_early = block is body and positions[op] < last_check
            guards_global = is_early and isinstance(op.source.owner, stream.Borrow)
            if not guards_global and _is_needless(op, block, uses):
                replace(op, [op.source])


def _is_needless(clone: stream.AsyncClone, block: Block, uses: LastUses) -> bool:
    owner = clone.source.owner
    if type(owner) is stream.Import or isinstance(owner, stream.Constant):
        return False
    is_result = any(isinstance(use.operation, stream.Export) for use in clone.result.uses)
    if is_result and isinstance(origin(clone.source).owner, stream.Borrow):
        return False  # A global's storage stays with the module.
    # A branch leaves a global alone, since a check may follow the switch.
    is_local = owner is block or owner.parent is block
    return (is_local or is_temporary(clone.source)) and uses.is_dead_after(clone.source, clone)
