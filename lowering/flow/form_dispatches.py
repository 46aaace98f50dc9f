"""This pass groups loop nests into dispatches, each of which becomes one kernel.

A kernel is fast if what it computes stays in registers or in the cache. So a nest joins the group
of one of its producers, either as an epilogue that follows the first nest point by point, or as
one of several nests that work on the same rows:

    %p = matmul %x, %w          %y = flow.dispatch.region {kind = "contraction"} {
    %y = relu %p          ->      %p = matmul %x, %w
                                  %y = relu %p
                                }
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, captures, last_op, ops_of, walk
from refc.dialects.core.types import ElementType, element_of, type_of
from refc.dialects.scalar.expression import reads_in
from refc.dialects.upstream import arith, tensor
from refc.dialects.upstream.tensor import dynamic_sizes
from refc.lowering.analysis.grouping import Stage, as_epilogue, is_one_row, shared_rows
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.arrivals import arrivals
from refc.lowering.flow.classify_dispatches import kind_of
from refc.lowering.flow.fuse_elementwise import MOST_TENSORS
from refc.lowering.rewriting import Inserter, move_body, move_to_end, replace
from refc.lowering.traversal import host_blocks, is_used_outside

_MOST_STAGES = 12  # This bounds the size of a kernel.
_MOST_ROW_BYTES = 1 << 17  # An intermediate result's row stays in the cache up to this size.


@dataclass(eq=False)
class Group:
    """The ops that will make one dispatch."""

    ops: list[Op] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    # A group is open, and can still move down, until an op outside it uses one of its results.
    is_open: bool = True

    @cached_property
    def kind(self) -> flow.DispatchKind:
        """The kind of dispatch that the group makes. It is asked for once the group is complete."""
        kind = kind_of(self.ops, self.stages)
        assert kind is not None
        return kind

    def too_large_for_scratch(self) -> list[Value]:
        """Returns the results whose rows would not stay in the cache, so they go to memory."""
        rows = shared_rows(self.stages) if self.kind is flow.DispatchKind.ROWS else 0
        results = (result for op in self.ops for result in op.results)
        return [result for result in results if rows and _row_bytes(result, rows) > _MOST_ROW_BYTES]

    def accepts(self, stage: Stage, joins_single_rows: bool) -> bool:
        stages = [*self.stages, stage]
        if not (self.is_open and _fits_a_kernel(stages)):
            return False
        if as_epilogue(stages) is not None or (joins_single_rows and is_one_row(stages)):
            return True
        return any(not nest.is_map for nest, _ in stages) and shared_rows(stages) > 0

    def can_merge_with(self, other: "Group", joins_single_rows: bool) -> bool:
        """Returns whether both groups reduce the same rows, as the two means of a variance do."""
        stages = other.stages + self.stages
        reduce = all(any(not nest.is_map for nest, _ in x.stages) for x in (self, other))
        if not (other.is_open and reduce and _fits_a_kernel(stages)):
            return False
        if joins_single_rows and is_one_row(stages):
            return True
        loops = {len(nest.parallel_loops) for nest, _ in stages if not nest.is_map}
        return loops == {shared_rows(stages)} != {0}


def _fits_a_kernel(stages: list[Stage]) -> bool:
    tensors = {x.tensor for nest, _ in stages for x in reads_in(*nest.roots)}
    return 1 < len(stages) <= _MOST_STAGES and len(tensors) <= MOST_TENSORS


@function_pass
def form_dispatches(body: Block) -> None:
    """Wraps each nest in a dispatch region, with the consumers that can run in its loops."""
    waits = arrivals(body)
    for block in host_blocks(body):
        for group in group_ops(block, waits):
            wrap(group.ops, block, group.kind, group.too_large_for_scratch())


def group_ops(block: Block, waits: Counter[object], joins_single_rows: bool = False) -> list[Group]:
    """Puts each nest and each sort of `block` in a group, and changes no IR.

    `waits` is the result of `arrivals`. With `joins_single_rows`, nests that reduce to one number
    also count as sharing a row.
    """
    groups: dict[Group, int] = {}  # Each group maps to the position of the op that started it.
    group_of: dict[Value, Group] = {}
    for number, op in enumerate(ops_of(block)):
        used = {group_of[value] for value in (*op.operands, *captures(op)) if value in group_of}
        producers, own = sorted(used, key=groups.__getitem__, reverse=True), Group()
        if isinstance(op, linalg.Structured):
            stage = Stage(op.nest, tuple(op.results))
            # Only producers that wait for the same transfers can take the op in.
            candidates = [group for group in producers if waits[group.ops[0]] == waits[op]]
            own = next((x for x in candidates if x.accepts(stage, joins_single_rows)), own)
            own.stages.append(stage)
            for other in candidates if own.ops else ():
                if other is not own and own.can_merge_with(other, joins_single_rows):
                    own.ops[:0], own.stages[:0] = other.ops, other.stages
                    group_of.update((result, own) for x in other.ops for result in x.results)
                    del groups[other]
        for group in producers:
            group.is_open &= group is own
        if isinstance(
            op, linalg.Structured | linalg.Sort | linalg.Scan | linalg.Fft | linalg.SmallMatrices
        ):
            groups.setdefault(own, number)
            own.ops.append(op)
            group_of.update(dict.fromkeys(op.results, own))
    return list(groups)


def wrap(
    ops: list[Op], block: Block, kind: flow.DispatchKind, stored: Collection[Value] = ()
) -> Op:
    """Moves `ops` into a dispatch region, which stands where the last of them stood.

    The region returns the values that are used outside it, and also those in `stored`.
    """
    members = set(ops)
    results = [
        result
        for op in ops
        for result in op.results
        if is_used_outside(result, members, block)
        or isinstance(op, linalg.Scatter | linalg.Sort)
        or result in stored
    ]
    sizes = [size for result in results for size in dynamic_sizes(result)]
    body = Block()
    region = flow.DispatchRegion.build(
        *(r.type for r in results), sizes=sizes, kind=kind, body=body
    )
    Inserter(ops[-1]).insert(region)
    region.location = ops[0].location
    move_to_end(ops, body)
    for old, new in zip(results, region.results, strict=True):
        old.replace_uses_with_if(new, lambda use: not body.is_ancestor(use.operation))
    body.add_op(flow.Return.build(values=results))
    last_op(body).location = region.location
    copy_in_helpers(body)
    return region


def join_regions(
    regions: Sequence[flow.DispatchRegion],
    block: Block,
    kind: flow.DispatchKind,
    stores_all: bool = False,
) -> None:
    """Makes one region of several, where the last of them stands."""
    ops, stored = list[Op](), list[Value]()
    for region in regions:
        ops += ops_of(region.body)[:-1]
        results = move_body(region.body, [], regions[-1])
        stored += results if stores_all else ()
        replace(region, results)
    wrap(ops, block, kind, stored)


def _row_bytes(value: Value, rows: int) -> float:
    sizes = [size for size in type_of(value).shape if size != 1][rows:]
    return math.prod(math.inf if n is None else n for n in sizes) * element_of(value).bytes


def copy_in_helpers(body: Block) -> None:
    """Copies into the region its scalar constants, and the outs that only give a shape."""
    first = Inserter(ops_of(body)[0])
    copies: dict[Value, Value] = {}

    def copy(value: Value) -> Value:
        op = value.owner
        is_scalar = isinstance(value.type, ElementType)
        if not isinstance(op, arith.Constant if is_scalar else tensor.Empty | linalg.Fill):
            return value
        assert isinstance(op, Op)
        if value not in copies and not body.is_ancestor(op):
            operands = {operand: copy(operand) for operand in op.operands}
            copies[value] = first.insert(op.clone(operands)).result
        return copies.get(value, value)

    for op in walk(body):
        # The outs come last. A tensor that is read or updated needs a buffer, even an empty one.
        shapes = len(op.group("outs")) if isinstance(op, linalg.Generic | linalg.Fill) else 0
        op.operands = [
            copy(x) if n >= len(op.operands) - shapes or isinstance(x.type, ElementType) else x
            for n, x in enumerate(op.operands)
        ]
