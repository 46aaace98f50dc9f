"""This module finds which transfers from other devices each op has to wait for.

Fusion keeps apart two ops that wait for different transfers, since one would hold the other up.
"""

from collections import Counter

from xdsl.ir import Block

from refc.dialects import flow
from refc.dialects.core.op import Op, captures
from refc.lowering.traversal import host_ops


def arrivals(body: Block) -> Counter[object]:
    """Returns a bit set for each op, of the transfers of computed values that it depends on."""
    ops, bits, count = host_ops(body), Counter[object](), 0
    for op in ops if any(isinstance(op, flow.Transfer) for op in ops) else ():
        for value in (*op.operands, *captures(op)):
            bits[op] |= bits[value.owner]
        if type(op) is flow.Transfer and _is_computed(op.source.owner):
            bits[op] |= 1 << count
            count += 1
    return bits


def _is_computed(source: object) -> bool:
    return isinstance(source, Op) and not isinstance(source, flow.Barrier)
