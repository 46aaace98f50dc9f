"""This pass moves a reshape from after a contraction to after the maps that follow it.

A linear layer merges the batch with the tokens, and splits them again before its activation. A map
can be the contraction's epilogue only if it has the same loops, so this pass merges the map's too:

    %p = matmul %x, %w : 800x64                %p = matmul %x, %w : 800x64
    %y = gelu (reshape %p) : 8x100x64    ->    %y = reshape (gelu %p) : 8x100x64
"""

from collections.abc import Sequence
from itertools import takewhile

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, ops_of
from refc.dialects.linalg import Nest
from refc.dialects.linalg.nest import loops_over
from refc.dialects.scalar.expression import (
    ONE,
    Index,
    Loop,
    Read,
    loops_in,
    nodes,
    product,
    read,
    reads_in,
    substitute,
)
from refc.dialects.scalar.indices import loops_at, ravel
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.cleanup import function_pass
from refc.lowering.linalg.builder.inlining import merged_index
from refc.lowering.linalg.builder.nests import emit_nest, emit_reshape
from refc.lowering.rewriting import Inserter, move_before, replace
from refc.lowering.traversal import host_blocks, positions_in, users_in


@function_pass
def sink_reshapes(body: Block) -> None:
    """Gives a map the shape of the contraction that it follows, so that it can be its epilogue."""
    for block in host_blocks(body):
        heads, views = set[object](), list[Value]()  # An epilogue can follow any of the heads.
        for op in (x for x in ops_of(block) if isinstance(x, linalg.Generic)):
            nest = op.nest
            if nest.factors():
                heads.add(op)
                continue
            reads = [x for x in reads_in(*nest.values) if _source(x.tensor).owner in heads]
            if not nest.is_map:
                heads -= {_source(x.tensor).owner for x in reads}
            elif reads and _is_in_order(reads[0], nest) and not _is_reduced(op):
                sizes = sizes_of(_source(reads[0].tensor))
                if _without_units(sizes) == _without_units(nest.sizes):
                    heads.add(op)
                elif results := _emit_in_shape(op, sizes):
                    heads.add(results[0].owner)
                    views += (shaped := [_view(op, x, nest.sizes) for x in results])
                    replace(op, shaped)
        _move_to_first_users(views, block)


def _source(tensor: Value) -> Value:
    while type(op := tensor.owner) is flow.Reshape:
        tensor = op.source
    return tensor


def _without_units(sizes: Sequence[Index]) -> list[Index]:
    return [size for size in sizes if size is not ONE]


def _is_in_order(node: Read, nest: Nest) -> bool:
    """Returns whether a map reads each element of a tensor once, from the first to the last."""
    sizes = sizes_of(node.tensor)
    is_whole = product(sizes) is product(nest.sizes)
    return is_whole and ravel(node.args, sizes) is ravel(nest.loops, nest.sizes)


def _is_reduced(op: Op) -> bool:
    """Returns whether a map is better left to share its rows with a reduction, as in a norm."""
    users = (use.operation for result in op.results for use in result.uses)
    nests = (x.nest for x in users if isinstance(x, linalg.Generic))
    return any(
        node.tensor in op.results and not loops_in(*node.args[-1:]) & loops_in(*nest.parallel_loops)
        for nest in nests
        if not (nest.is_map or nest.factors())
        for node in reads_in(*nest.values)
    )


def _emit_in_shape(op: linalg.Generic, sizes: tuple[Index, ...]) -> Sequence[Value]:
    """Emits the map with other loops, unless it needs one that the reshape has split off."""
    nest, loops = op.nest, loops_over(sizes)
    # The last dimensions, along which a bias runs, are often the same in both shapes.
    axes = zip(nest.loops[::-1], loops[::-1], nest.sizes[::-1], sizes[::-1], strict=False)
    renamed = {old: new for old, new, *_ in takewhile(lambda x: x[2] is x[3], axes)}
    # The channels of a grouped convolution are merged from a loop over groups and one within them.
    renamed = (
        loops_at(nest.loops, index)
        if (index := merged_index(loops, sizes, nest.sizes))
        else renamed
    )
    whole = [node for node in reads_in(*nest.values) if _is_in_order(node, nest)]
    if any(isinstance(x, Loop) for x in nodes(nest.values, {*whole, *renamed}.__contains__)):
        return []
    renamed |= {node: read(_view(op, node.tensor, sizes), loops) for node in whole}
    return emit_nest(Inserter(op), Nest(sizes, len(sizes), tuple(substitute(nest.values, renamed))))


def _view(before: Op, tensor: Value, sizes: tuple[Index, ...]) -> Value:
    if sizes_of(tensor := _source(tensor)) == sizes:
        return tensor
    return emit_reshape(Inserter(before), tensor, sizes)


def _move_to_first_users(views: list[Value], block: Block) -> None:
    """Moves reshapes down, since one that stood between two maps would end their epilogue."""
    positions = positions_in(block)
    for view in reversed(views):
        if users := users_in(block, view):
            assert isinstance(view.owner, Op)
            move_before([view.owner], min(users, key=positions.__getitem__))
