"""Lowerings of the `shape`, `tensor` and `arith` ops that exporters mix in to compute sizes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from refc.dialects.core.op import Value, ops_of
from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.scalar.expression import (
    Index,
    Scalar,
    apply,
    cast,
    constant,
    select,
)
from refc.dialects.upstream import arith, tensor
from refc.dialects.upstream.shape.base import ShapeOp, extent_type
from refc.dialects.upstream.shape.ops import Assuming, extent
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.host import traced
from refc.lowering.rewriting import move_before


def _on_host(b: Builder, scalar: Value) -> Scalar:
    return b.for_host(traced(scalar))


def _listed(b: Builder, elements: Sequence[Scalar], type: ElementType) -> Value:
    """A vector that the host can see through, and that fuses with what reads it."""

    def element(first: int, count: int, i: Index) -> Scalar:
        if count <= 1:
            return elements[first].to(type) if count else constant(0, type)
        half = count // 2
        return select(
            i < first + half, element(first, half, i), element(first + half, count - half, i)
        )

    return b.tabulate([len(elements)], partial(element, 0, len(elements)))


@lowers(ShapeOp)
def shape_op(op: ShapeOp, b: Builder) -> Sequence[Value]:
    """Its formula, on the host. A shape is a vector, and all else a scalar."""

    def argument(letter: str, value: Value) -> Any:
        if letter in "ST":
            return list(b.shape(value)) if letter == "T" else b.integers_in(value)
        return b.leaf(_on_host(b, value))

    def value(result: Value, x: Any) -> Value:
        if isinstance(x, Scalar):
            return b.emit(x)
        return _listed(b, list(map(b.leaf, x)), extent_type(result))

    arguments = list(map(argument, op.letters(len(op.operands)), op.operands))
    return list(map(value, op.results, op.results_of(b.require, arguments)))


@lowers(Assuming)
def assuming(op: Assuming, b: Builder) -> Sequence[Value]:
    """Its region, in its place: the constraints have been checked by then."""
    *ops, end = ops_of(op.body)
    move_before(ops, op)
    for inner in ops:
        b.lower(inner)
    return list(end.operands)


@lowers(tensor.Dim)
def dim(op: tensor.Dim, b: Builder) -> Value:
    """result = size[index]."""
    return b.emit(extent(b.require, list(b.shape(op.source)), _on_host(b, op.index)))


@lowers(tensor.FromElements)
def from_elements(op: tensor.FromElements, b: Builder) -> Value:
    """result[i] = elements[i], in row-major order."""
    elements = [traced(element) for element in op.elements]
    return b.reshape(_listed(b, elements, op.element_type), op.type.static_shape)


@lowers(tensor.Cast)
def cast_(op: tensor.Cast, b: Builder) -> Value:
    """The source. Like every result, it is then checked against its declared type."""
    return op.source


@lowers(tensor.CollapseShape)
def collapse_shape(op: tensor.CollapseShape, b: Builder) -> Value:
    """The same elements in the same order."""
    return b.reshape(op.source, op.merged(b.shape(op.source)))


@lowers(tensor.ExpandShape)
def expand_shape(op: tensor.ExpandShape, b: Builder) -> Value:
    """The same elements in the same order."""
    given = [_on_host(b, size) for size in op.output_shape]
    sizes = list(map(b.size, op.expanded(b.shape(op.source), given)))
    b.require_sizes(*sizes)
    for size, merged in zip(b.shape(op.source), op.merged(sizes), strict=True):
        b.equal(size, merged)
    return b.reshape(op.source, sizes)


@lowers(arith.Arithmetic)
def arithmetic(op: arith.Arithmetic, b: Builder) -> Value:
    """On tensors, result[i] = primitive(operands[i]...). On scalars, the op stays."""
    if not isinstance(op.result.type, TensorType):
        return op.result
    tensors = [x for x in op.operands if isinstance(x.type, TensorType)]

    def element(*index: Index) -> Scalar:
        xs = [b.extract(x, index) if x in tensors else traced(x) for x in op.operands]
        if op.primitive in ("convert", "bitcast"):
            return cast(op.primitive, xs[0], op.element_type)
        return apply(op.primitive, *xs)

    return b.tabulate(b.common_shape(*tensors), element)
