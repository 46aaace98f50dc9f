"""This module writes a `Nest` as linalg ops, which is the inverse of `Structured.nest`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from xdsl.ir import Block
from xdsl.ir.affine import AffineExpr, AffineMap

from refc.dialects import flow, linalg
from refc.dialects.core.op import Terminator, Value
from refc.dialects.core.types import (
    BOOL,
    INDEX,
    ElementType,
    TensorType,
    element_of,
    tensor_type,
    type_of,
)
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import (
    TRUE,
    Constant,
    Index,
    Loop,
    Read,
    Scalar,
    nodes,
    reads_in,
    terms_of,
)
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream import tensor
from refc.dialects.upstream.expressions import Emitter
from refc.dialects.upstream.tensor import sizes_of

# An affine index has a position and a factor for each loop in it, and an offset.
_Affine = tuple[tuple[tuple[int, int], ...], int]


def type_with(sizes: Sequence[Index], element: ElementType) -> TensorType:
    return tensor_type((size.known for size in sizes), element)


def emit_sizes(host: Emitter, sizes: Sequence[Index]) -> list[Value]:
    return [host.emit(size) for size in sizes if size.known is None]


def emit_empty(host: Emitter, sizes: Sequence[Index], element: ElementType) -> Value:
    op = tensor.Empty.build(type_with(sizes, element), sizes=emit_sizes(host, sizes))
    return host.insert(op).result


def emit_reshape(host: Emitter, value: Value, sizes: Sequence[Index]) -> Value:
    type = type_with(sizes, element_of(value))
    return host.insert(flow.Reshape.build(type, source=value, sizes=emit_sizes(host, sizes))).result


def emit_tie(host: Emitter, value: Value, sizes: Sequence[Value]) -> Value:
    """Gives sizes to an argument or a result of control flow, for all that already use it."""
    if not sizes:
        return value
    unbounded = tensor_type(type_of(value).shape, element_of(value))
    tie = host.insert(flow.TieShape.build(unbounded, source=value, sizes=sizes))
    value.replace_uses_with_if(tie.result, lambda use: use.operation is not tie)
    return tie.result


def emit_nest(host: Emitter, nest: Nest) -> Sequence[Value]:
    return (_emit_scatter if nest.destinations else _emit_generic)(host, nest)


def emit_body(
    arguments: Sequence[Scalar], roots: Sequence[Scalar], end: type[Terminator] = linalg.Yield
) -> Block:
    """Returns a block that takes `arguments` and yields `roots`. Loops become `linalg.index`."""
    block = Block(arg_types=[argument.type for argument in arguments])
    body = Emitter(block.add_op)
    body.values.update(
        (node, value)
        for node, value in zip(arguments, block.args, strict=True)
        if node.known is None
    )
    for node in nodes(roots, body.values.__contains__):
        if isinstance(node, Loop):
            body.values[node] = body.insert(linalg.Index.build(INDEX, dim=node.position)).result
    block.add_op(end.build(values=[body.emit(root) for root in roots]))
    return block


def emit_scan_like(
    host: Emitter, op: linalg.Scan, ins: Sequence[Value], body: Block, **changes: Any
) -> Sequence[Value]:
    """Emits a scan of other inputs, which has the properties of `op` but for the `changes`."""
    fields: Any = {"dimension": op.dimension, "is_reversed": op.is_reversed, "period": op.period}
    scan = linalg.Scan.build(*(x.type for x in ins), ins=ins, body=body, **fields | changes)
    return host.insert(scan).results


def _emit_scatter(host: Emitter, nest: Nest) -> Sequence[Value]:
    op = linalg.Scatter.build(
        *(destination.type for destination in nest.destinations),
        sizes=[host.emit(size) for size in nest.sizes],
        outs=nest.destinations,
        parallel=nest.parallel,
        body=emit_body([*nest.loops, *nest.accumulators], nest.target + nest.values),
    )
    return host.insert(op).results


def _emit_generic(host: Emitter, nest: Nest) -> Sequence[Value]:
    shape, count = nest.sizes[: nest.parallel], len(nest.sizes)
    if nest.initial:
        outs = [_emit_start(host, shape, start) for start in nest.initial]
    else:
        outs = [emit_empty(host, shape, value.type) for value in nest.values]
    inputs = {
        node: index for node in reads_in(*nest.values) if (index := _affine(node)) is not None
    }
    arguments: list[Scalar] = list(inputs)
    ins, indices = [node.tensor for node in inputs], list(inputs.values())
    sized = {index for node_indices in indices for index in node_indices}
    if unsized := [n for n in range(nest.parallel, count) if _bare(n) not in sized]:
        # As in linalg's pooling ops, an operand that is never read gives these loops their sizes.
        ins.append(emit_empty(host, [nest.sizes[n] for n in unsized], BOOL))
        indices.append(tuple(map(_bare, unsized)))
        arguments.append(TRUE)
    indices += [tuple(map(_bare, range(nest.parallel)))] * len(outs)
    op = linalg.Generic.build(
        *(out.type for out in outs),
        ins=ins,
        outs=outs,
        indexing_maps=[_affine_map(count, index) for index in indices],
        iterator_types=["parallel"] * nest.parallel + ["reduction"] * (count - nest.parallel),
        body=emit_body(arguments + nest.accumulators, nest.values),
    )
    return host.insert(op).results


def _emit_start(host: Emitter, shape: tuple[Index, ...], start: Scalar) -> Value:
    if not isinstance(start, Constant):
        return _emit_generic(host, Nest(shape, len(shape), (start,)))[0]
    empty = emit_empty(host, shape, start.type)
    return host.insert(linalg.Fill.build(empty.type, ins=host.emit(start), outs=empty)).result


def _bare(position: int) -> _Affine:
    return ((position, 1),), 0


def _affine(node: Read) -> tuple[_Affine, ...] | None:
    """Returns the index of a read if it is affine and known to be in range, as a map must be."""
    found = []
    for index, size in zip(node.args, sizes_of(node.tensor), strict=True):
        terms, offset = terms_of(index)
        loops = tuple((t.position, factor) for t, factor in terms.items() if isinstance(t, Loop))
        # That operand would give the loop its size.
        covers_part = isinstance(index, Loop) and index.size is not size
        if len(loops) < len(terms) or covers_part or within(index, size) is not TRUE:
            return None
        found.append((loops, offset))
    return tuple(found)


@lru_cache(maxsize=4096)
def _affine_map(loop_count: int, indices: tuple[_Affine, ...]) -> AffineMap:
    def expression(loops: tuple[tuple[int, int], ...], offset: int) -> AffineExpr:
        terms = [
            AffineExpr.dimension(n) if k == 1 else AffineExpr.dimension(n) * k for n, k in loops
        ]
        if offset or not terms:
            terms.append(AffineExpr.constant(offset))
        return sum(terms[1:], terms[0])

    return AffineMap(loop_count, 0, tuple(expression(*index) for index in indices))
