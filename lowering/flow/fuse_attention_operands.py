"""This pass computes queries, keys and values inside attention, if short maps give them.

A map does not move into a contraction, which reads each element many times. But attention copies
each block of its operands once, and can rotate, scale or repeat them in that copy:

    %q = flow.dispatch.region { rotate %x }
    %k = flow.dispatch.region { repeat %y }          %z = flow.dispatch.region {
    %z = flow.dispatch.region {                 ->     attention (rotate %x), (repeat %y), %v
      attention %q, %k, %v                           }
    }
"""

from xdsl.ir import Operation

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.iree import hal
from refc.dialects.scalar.expression import (
    Apply,
    Read,
    Scalar,
    loops_in,
    nodes,
    reads_in,
    rewrite,
    substitute,
)
from refc.dialects.scalar.ranges import simplified_by_bounds
from refc.lowering.analysis.attention import Phase, as_attention
from refc.lowering.analysis.grouping import non_unit_indices, stages_of
from refc.lowering.cleanup import op_pass, remove_dead_code
from refc.lowering.flow.form_dispatches import copy_in_helpers
from refc.lowering.linalg.builder.inlining import element_at, through_static_reshapes
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, replace

_MOST_READS = 6  # This covers a rotary embedding, with its two tables.
_MOST_NODES = 80
_CHEAP = ("add", "sub", "mul", "neg", "select", "convert")  # Only these may compute on floats.


@op_pass
def fuse_attention_operands(op: Op) -> None:
    """Moves short maps that would be dispatches of their own into the attention that reads them."""
    if not (isinstance(op, flow.DispatchRegion) and op.kind is flow.DispatchKind.ATTENTION):
        return
    attention = as_attention(ops := ops_of(op.body))
    assert attention is not None
    products = [x for x in ops if isinstance(x, linalg.Generic) and x.nest.factors()]
    for product, phase in zip(products, (attention.phases[0], attention.phases[-1]), strict=True):
        nest = product.nest
        fused = {factor: _fused(factor, phase, op) for factor in nest.factors() or ()}
        if any(old is not new for old, new in fused.items()):
            nest = nest.with_roots(substitute(nest.roots, fused))
            replace(product, emit_nest(Inserter(product), nest))
            copy_in_helpers(op.body)
            remove_dead_code(op.body)


def _fused(factor: Scalar, phase: Phase, region: Op) -> Scalar:
    """Returns a factor with as many maps put in as keep it short, and quick to load in vectors."""
    readers, heads = {region}, loops_in(*phase.rows[:-1])
    while True:
        direct = {node: through_static_reshapes(node) for node in reads_in(factor)}
        maps = {node: x for node, x in direct.items() if _is_private_map(x.tensor, readers, region)}
        formulas: dict[Scalar, Scalar] = {node: _element(x) for node, x in maps.items()}
        [longer] = rewrite(substitute([factor], formulas), simplified_by_bounds)
        keeps_loops = loops_in(longer) >= loops_in(factor)
        if not (maps and keeps_loops and _is_short(longer) and _is_regular(longer, heads)):
            return factor
        factor = longer
        readers.update(x.tensor.owner for x in maps.values() if isinstance(x.tensor.owner, Op))


def _is_private_map(tensor: Value, readers: set[Op], region: Op) -> bool:
    """Returns whether a dispatch of one map gives `tensor`, which only the `readers` use."""
    op = tensor.owner
    if not (isinstance(op, flow.DispatchRegion) and op.kind is flow.DispatchKind.MAP):
        return False
    is_beside = op.parent is region.parent and hal.device_of(op) == hal.device_of(region)
    is_alone = len(stages_of(ops_of(op.body))) == len(op.results) == 1
    return is_beside and is_alone and _is_only_for(op, readers)


def _is_only_for(op: Operation, readers: set[Op]) -> bool:
    return all(
        _is_only_for(user, readers)
        if type(user := use.operation) is flow.Reshape
        else any(reader.is_ancestor(user) for reader in readers)
        for use in op.results[0].uses
    )


def _element(node: Read) -> Scalar:
    region = node.tensor.owner
    assert isinstance(region, flow.DispatchRegion)
    [(nest, results)], [result] = stages_of(ops_of(region.body)), yielded(region.body)
    return element_at(nest, results.index(result), node.args)


def _is_short(factor: Scalar) -> bool:
    parts = nodes([factor])
    is_cheap = all(x.primitive in _CHEAP for x in parts if isinstance(x, Apply) and x.type.is_float)
    return is_cheap and len(parts) <= _MOST_NODES and len(reads_in(factor)) <= _MOST_READS


def _is_regular(factor: Scalar, heads: set[int]) -> bool:
    """Returns whether the last index of each read is a plain sum, but for the head's number."""
    last = nodes(index for node in reads_in(factor) for index in non_unit_indices(node)[-1:])
    return loops_in(*(x for x in last if isinstance(x, Apply | Read))) <= heads
