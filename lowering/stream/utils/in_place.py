"""In-place placement: makes a new value end up in the storage of the value that it replaces.

Loops need this for the values that they carry, and functions for the globals that they store.
"""

from typing import NamedTuple

from xdsl.ir import Block

from refc.dialects import stream
from refc.dialects.core.op import Op, Value
from refc.lowering.analysis.live_ranges import LiveRanges
from refc.lowering.analysis.storage import origin, size_of
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.stream.utils.building import allocation, copy


class Update(NamedTuple):
    """Says that operand `position` of `user` must be in the storage `home`."""

    user: Op
    position: int
    home: Value

    @property
    def value(self) -> Value:
        return self.user.operands[self.position]

    def copy_to(self, target: Value, inserter: Inserter) -> None:
        self.user.operands[self.position] = inserter.insert(copy(self.value, target)).result


def place_in_homes(block: Block, updates: list[Update], not_before: Op) -> None:
    """Computes each new value straight into its home where that is safe, and copies the others.

    The updates are in the order of their users, and no home is written before `not_before`.
    """
    ranges = LiveRanges(block)
    exported = {origin(op.source) for op in ranges.ops if type(op) is stream.Export}
    for update in updates:
        fresh = origin(update.value, block)
        if isinstance(fresh.owner, stream.AsyncAlloca) and fresh.owner.parent is block:
            free_from = max(ranges[update.home].last + 1, ranges.steps[not_before])
            if free_from <= ranges[fresh].first and fresh not in exported:
                replace(fresh.owner, [update.home])

    elsewhere = [update for update in updates if origin(update.value, block) is not update.home]
    overwritten, inserter = {update.home for update in elsewhere}, Inserter(updates[0].user)
    for update in elsewhere:
        # When values trade places, one copy would overwrite the source of another.
        if origin(update.value, block) in overwritten:
            update.copy_to(inserter.insert(allocation(size_of(update.home))).result, inserter)
    for update in elsewhere:
        update.copy_to(update.home, inserter)
