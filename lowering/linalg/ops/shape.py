"""This module lowers the `shape` ops with which exporters compute sizes."""

from collections.abc import Sequence
from typing import Any

from refc.dialects.core.op import Value, ops_of
from refc.dialects.scalar.expression import Scalar
from refc.dialects.upstream.shape.base import ShapeOp, extent_type
from refc.dialects.upstream.shape.ops import Assuming
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.movement import listed
from refc.lowering.rewriting import move_before


@lowers(ShapeOp)
def shape_op(op: ShapeOp, b: Builder) -> Sequence[Value]:
    """The host computes the op's formula. A shape is a vector, and all else is a scalar."""

    def argument(letter: str, value: Value) -> Any:
        if letter in "ST":
            return list(b.shape(value)) if letter == "T" else b.integers_in(value)
        return b.host_scalar(value)

    def value(result: Value, x: Any) -> Value:
        if isinstance(x, Scalar):
            return b.emit(x)
        return listed(b, list(map(b.leaf, x)), extent_type(result))

    arguments = list(map(argument, op.letters(len(op.operands)), op.operands))
    return list(map(value, op.results, op.results_of(b.require, arguments)))


@lowers(Assuming)
def assuming(op: Assuming, b: Builder) -> Sequence[Value]:
    """The region takes the op's place, since the constraints have been checked by then."""
    *ops, end = ops_of(op.body)
    move_before(ops, op)
    for inner in ops:
        b.lower(inner)
    return list(end.operands)
