"""This module finds where the storage of a tensor may be overwritten, while it is still a value.

A scatter, a loop or a switch gives an updated version of some tensor. It can do so in place only
if nothing needs the old version afterwards, through any view of it:

    %b = scatter outs(%a)          # This must copy %a,
    %c = scatter outs(%b)          # but this can overwrite %b.
    %d = map %a, %c
"""

from xdsl.ir import Block, Operation, OpResult

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, yielded
from refc.dialects.upstream import scf
from refc.lowering.traversal import positions_in


def viewed(value: Value) -> Value:
    """Returns the tensor whose bytes `value` shows, through any reshapes."""
    while isinstance(value.owner, flow.Reshape):
        value = value.owner.source
    return value


def users_of(value: Value) -> list[Operation]:
    """Lists the op behind each use of a tensor's bytes, through any view of them."""
    views, users = [viewed(value)], []
    for view in views:  # The list grows as the loop runs.
        for use in view.uses:
            if isinstance(use.operation, flow.Reshape):
                views.append(use.operation.result)
            else:
                users.append(use.operation)
    return users


def earlier_version(value: Value) -> Value | None:
    """Returns the tensor that `value` is an update or a view of, if there is one."""
    if not isinstance(value, OpResult):
        return None
    match op := value.op:
        case flow.Reshape():
            return op.source
        case linalg.Scatter():
            return op.outs[value.index]
        case scf.While():
            return op.inits[value.index]
        case scf.IndexSwitch() | flow.DispatchRegion():
            firsts = (first_version(yielded(block)[value.index], op) for block in op.blocks)
            return next((x for x in firsts if not is_defined_in(x, op)), None)
    return None


def first_version(value: Value, within: Op) -> Value:
    """Follows the earlier versions of `value` back, as far as the first one outside `within`."""
    while is_defined_in(value, within) and (earlier := earlier_version(value)) is not None:
        value = earlier
    return value


def is_defined_in(value: Value, op: Op) -> bool:
    return value.owner is not op and op.is_ancestor(value.owner)


class LastUses:
    """Remembers the order of each block's ops, so ops may go meanwhile, but not come or move."""

    def __init__(self) -> None:
        self._positions: dict[Block, dict[Operation, int]] = {}

    def is_dead_after(self, value: Value, op: Op) -> bool:
        """Returns whether nothing uses `value` once `op` has run, not even a loop's next step."""
        owner = viewed(value).owner
        home = owner if isinstance(owner, Block) else owner.parent
        around: dict[Block, Operation] = {}  # Each block around `op` maps to its op that holds it.
        holder: Operation | None = op
        while holder is not None and holder.parent is not None:
            around[holder.parent] = holder
            if holder.parent is home:
                return not any(self._follows(user, around) for user in users_of(value))
            if isinstance(holder := holder.parent_op(), scf.While):
                break
        return False

    def can_overwrite(self, value: Value, op: Op) -> bool:
        """Returns whether `op` can update `value` in place. Only a switch may also read it."""
        reads = sum(map(op.is_ancestor, users_of(value))) > 1
        is_in_the_way = reads and isinstance(op, linalg.Scatter | scf.While)
        return not is_in_the_way and self.is_dead_after(value, op)

    def _follows(self, user: Operation, around: dict[Block, Operation]) -> bool:
        while user.parent not in around:
            parent = user.parent_op()
            assert parent is not None
            user = parent
        block = user.parent
        if block not in self._positions:
            self._positions[block] = positions_in(block)
        return self._positions[block][user] > self._positions[block][around[block]]
