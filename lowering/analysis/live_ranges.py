"""The live range of each storage in a block: from the first op that uses it to the last.

Ops are numbered in the order of a walk, and an op's number is its *step*. Two storages may share
bytes if their ranges are disjoint. Every pass that makes them share asks this analysis.

    step
    0    %a = stream.async.alloca
    1    %b = stream.async.dispatch outs(%a)         # %a and %b are one storage,
    2    scf.while {                                 # which is live from step 1
    3      stream.async.dispatch ins(%b) ...
    4      scf.yield }                               # to step 4, since the next iteration reads it.
"""

from collections import defaultdict
from typing import NamedTuple

from xdsl.ir import Block, Operation

from refc.dialects.core.op import Op, Value, last_op, walk
from refc.dialects.upstream import scf
from refc.lowering.analysis.storage import Origins, is_resource


class LiveRange(NamedTuple):
    """Both steps are included. A storage that nothing uses ends before it starts."""

    first: int = 0
    last: int = -1


class LiveRanges:
    """Gives the live range of a resource or an argument, as `ranges[value]`.

    The ranges are those of the block as it was when this object was made.
    """

    def __init__(self, block: Block) -> None:
        self.ops = walk(block)
        self.steps = {op: step for step, op in enumerate(self.ops)}
        self._block, self._origins = block, Origins(block)
        self._users: dict[Value, list[Op]] = defaultdict(list)
        for op in self.ops:
            for value in filter(is_resource, op.operands):
                self._users[self._origins.storage(value)].append(op)

    def __getitem__(self, value: Value) -> LiveRange:
        storage = self._origins.storage(value)
        defined_in = storage.owner if isinstance(storage.owner, Block) else storage.owner.parent
        users = [self._with_loops(user, defined_in) for user in self._users[storage]]
        if not users:
            return LiveRange()
        ends = [last_op(user.blocks[-1]) if user.regions else user for user in users]
        return LiveRange(min(self.steps[op] for op in users), max(self.steps[op] for op in ends))

    def _with_loops(self, user: Op, defined_in: Block | None) -> Op:
        """Returns the outermost loop that holds `user` but not the storage, or else `user`."""
        outer: Operation = user
        while outer.parent not in (defined_in, self._block) and (parent := outer.parent_op()):
            if isinstance(outer := parent, scf.While):
                user = outer
        return user
