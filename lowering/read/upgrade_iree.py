"""Drops what the generic form of IREE's ops spells out, and refc's ops of the same names imply.

refc finds a tensor's sizes from the op that gives it, and divides a dispatch's work itself. So it
needs no operands for the sizes of a source or for a workload, and no region that counts workgroups:

    "flow.tensor.reshape"(%x, %n, %m)                  ->    "flow.tensor.reshape"(%x, %m)
        <{operandSegmentSizes = array<i32: 1, 1, 1>}>
"""

from itertools import accumulate, pairwise

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.op import Op, walk
from refc.dialects.flow.dispatches import DispatchWorkgroups

# These say, for each of IREE's groups of operands, whether refc's op has it.
_KEPT_GROUPS: dict[type[Op], tuple[bool, ...]] = {
    flow.Reshape: (True, False, True),
    flow.Bitcast: (True, False, True),
    flow.DispatchRegion: (True, False),
}


def upgrade_iree(module: ModuleOp) -> None:
    """Drops the operands and regions of IREE's generic form that refc's ops imply."""
    for op in walk(module):
        if kept := _KEPT_GROUPS.get(type(op)):
            _keep_groups(op, kept)
        if isinstance(op, flow.DispatchRegion | DispatchWorkgroups) and len(op.regions) == 2:
            op.detach_region(1).drop_all_references()
        if isinstance(op, flow.Barrier) and "target" in op.properties:
            op.properties[op.key_of_target()] = op.properties.pop("target")


def _keep_groups(op: Op, kept: tuple[bool, ...]) -> None:
    sizes = op.properties.get(SEGMENT_SIZES)
    if isinstance(sizes, IntsAttr) and len(sizes.values) == len(kept):
        spans, operands = pairwise(accumulate(sizes.values, initial=0)), list(op.operands)
        groups = (operands[slice(*span)] for span, k in zip(spans, kept, strict=True) if k)
        op.operands = [value for group in groups for value in group]
        del op.properties[SEGMENT_SIZES]
