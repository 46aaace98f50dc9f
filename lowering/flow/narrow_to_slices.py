"""This pass computes only the slice of a tensor that is read, if the rest never is.

A nest that shrinks reads less in turn, so the slice travels back through the program. When only
the last token of a transformer is wanted, most of its last layer then runs on one row:

    %h = matmul %x, %w : 128x768              %h = matmul %x[127, :], %w : 1x768
    %y = tanh %h[127, :]              ->      %y = tanh %h[0, :]
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Apply,
    Captured,
    Index,
    Loop,
    Read,
    Scalar,
    nodes,
    read,
    reads_in,
    rewrite,
    terms_of,
)
from refc.dialects.scalar.ranges import simplified_by_bounds
from refc.lowering.cleanup import function_pass
from refc.lowering.linalg.builder.inlining import through_static_reshapes
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter
from refc.lowering.traversal import host_inputs, host_ops

_LEAST_SHRINKAGE = 2  # A smaller gain would not repay the fusion that unlike shapes can prevent.


class _Slice(NamedTuple):
    """The indices `start + stride * n` along one dimension, for each `n` below `size`."""

    start: Index
    stride: int
    size: Index


@function_pass
def narrow_to_slices(body: Block) -> None:
    """Shrinks each nest to the slice of its result that is read."""
    ops, whole, reads = host_ops(body), set[Value](), defaultdict[Value, list[Read]](list)
    nests, narrowed = dict[Op, Nest](), dict[object, set[int]]()
    for op in reversed(ops):
        its_reads = [node for result in op.results for node in reads[result]]
        is_whole = not whole.isdisjoint(op.results)
        if isinstance(op, linalg.Generic):
            nests[op] = op.nest
            if not is_whole and (slices := _slices_read(op.nest, its_reads)):
                nests[op], narrowed[op] = _narrowed(op.nest, slices), set(slices)
            for node in reads_in(*nests[op].roots):
                reads[node.tensor].append(node)
        elif is_whole or its_reads or type(op) is not flow.Reshape:
            whole.update(host_inputs(op))
    if narrowed:
        _rebuild(dict(reversed(nests.items())), narrowed)


def _slices_read(nest: Nest, reads: list[Read]) -> dict[int, _Slice]:
    """Returns each dimension along which all the reads take one and the same short slice."""
    found = {}
    for d, size in enumerate(nest.sizes[: nest.parallel]):
        taken = {_as_slice(node.args[d]) for node in reads}
        if size is ONE or len(taken) != 1 or (part := taken.pop()) is None:
            continue
        count, length = part.size.known, size.known
        is_short = count == 1 if length is None else count and count * _LEAST_SHRINKAGE <= length
        # A start that depends only on the nest's own sizes is known by the time that it runs.
        leaves = {x for x in nodes([part.start]) if isinstance(x, Captured | Loop | Read)}
        if is_short and leaves <= set(nodes(nest.sizes)):
            found[d] = part
    return found


def _as_slice(index: Index) -> _Slice | None:
    match [(term, factor) for term, factor in terms_of(index)[0].items() if isinstance(term, Loop)]:
        case []:
            return _Slice(index, 0, ONE)
        case [(counter, stride)] if stride > 0:
            return _Slice(index - stride * counter, stride, counter.size)
    return None


def _narrowed(nest: Nest, slices: dict[int, _Slice]) -> Nest:
    sizes = tuple(slices[d].size if d in slices else size for d, size in enumerate(nest.sizes))
    small = replace(nest, sizes=sizes)
    moved = {nest.loops[d]: x.start + x.stride * small.loops[d] for d, x in slices.items()}
    return small.with_roots(rewrite(nest.roots, _through_reshapes, moved))


def _through_reshapes(node: Scalar) -> Scalar:
    """Reads the source of a reshape, if the slice has left nothing to divide."""
    if not isinstance(node, Read):
        return node
    [direct] = rewrite([through_static_reshapes(node)], simplified_by_bounds)
    return node if any(isinstance(x, Apply) for x in nodes(direct.args)) else direct


def _rebuild(nests: dict[Op, Nest], narrowed: dict[object, set[int]]) -> None:
    """Emits anew, in order, the nests that shrink and the nests that read those."""
    new: dict[Value, Value] = {}

    def redirected(node: Scalar) -> Scalar:
        if not isinstance(node, Read) or node.tensor not in new:
            return node
        index = list(node.args)
        for d in narrowed.get(node.tensor.owner, ()):
            index[d] = next((x for x in terms_of(index[d])[0] if isinstance(x, Loop)), ZERO)
        return read(new[node.tensor], index)

    for op, nest in nests.items():
        tensors = [node.tensor for node in reads_in(*nest.roots)]
        if op in narrowed or any(tensor.owner in narrowed for tensor in tensors):
            results = emit_nest(Inserter(op), nest.with_roots(rewrite(nest.roots, redirected)))
            for old, result in zip(op.results, results, strict=True):
                new[old] = result
                if op not in narrowed:
                    old.replace_all_uses_with(result)
