"""Drops what the generic form of IREE's ops spells out, and refc's ops of the same names imply.

refc finds a tensor's sizes from the op that gives it, and divides a dispatch's work itself. So it
needs no operands for the sizes of a source or for a workload, and no region that counts workgroups:

    "flow.tensor.reshape"(%x, %n, %m)                  ->    "flow.tensor.reshape"(%x, %m)
        <{operandSegmentSizes = array<i32: 1, 1, 1>}>
"""

from itertools import accumulate, pairwise

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow, linalg
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import TensorType
from refc.dialects.flow.dispatches import DispatchWorkgroups
from refc.dialects.iree.assembly import with_groups
from refc.dialects.linalg.packing import Unpack
from refc.dialects.linalg_ext import OneNest, WithSettings
from refc.dialects.linalg_ext.quantization import AffineQuantization
from refc.lowering.rewriting import Inserter, erase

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
        if isinstance(op, linalg.Fill) and len(op.regions) == 1:
            op.detach_region(0).drop_all_references()
        if isinstance(op, linalg.Fill | Unpack):
            op.properties.pop(SEGMENT_SIZES, None)
        if isinstance(op, linalg.Sort):
            _upgrade_sort(op)
        if isinstance(op, WithSettings | OneNest | AffineQuantization):
            _group_ins_and_outs(op)
        if isinstance(op, flow.Barrier) and "target" in op.properties:
            op.properties[op.key_of_target()] = op.properties.pop("target")


def _keep_groups(op: Op, kept: tuple[bool, ...]) -> None:
    sizes = op.properties.get(SEGMENT_SIZES)
    if isinstance(sizes, IntsAttr) and len(sizes.values) == len(kept):
        spans, operands = pairwise(accumulate(sizes.values, initial=0)), list(op.operands)
        groups = (operands[slice(*span)] for span, k in zip(spans, kept, strict=True) if k)
        op.operands = [value for group in groups for value in group]
        del op.properties[SEGMENT_SIZES]


def _upgrade_sort(op: linalg.Sort) -> None:
    if len(op.operands) == 2 * len(op.results):  # Only IREE's generic form still has the outs.
        op.properties.setdefault("is_stable", FLAG.encode(False))
    op.operands = with_groups(type(op), [op.operands[: len(op.results)], []], op.properties)
    for end in (block.last_op for block in op.blocks):
        if isinstance(end, linalg.Yield):  # refc 0.1.0 ended the comparator so.
            Inserter(end).insert(linalg.ExtYield.build(values=end.operands))
            erase(end)


def _group_ins_and_outs(op: Op) -> None:
    """IREE names each operand. The last tensors are the outs, since each has a result."""
    sizes = op.properties.get(SEGMENT_SIZES)
    if isinstance(sizes, IntsAttr) and len(sizes.values) == 2:
        return
    tensors = [n for n, type in enumerate(op.operand_types) if isinstance(type, TensorType)]
    outs = tensors[len(tensors) - len(op.results) :]
    ins = [x for n, x in enumerate(op.operands) if n not in outs]
    op.operands = with_groups(type(op), [ins, [op.operands[n] for n in outs]], op.properties)
