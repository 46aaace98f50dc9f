"""This module converts between scalar expressions and `arith` ops."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block

from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Op, OpT, Value, ops_of
from refc.dialects.core.types import INDEX, ElementType
from refc.dialects.scalar.expression import (
    ONE,
    Apply,
    Captured,
    Constant,
    Linear,
    Read,
    Scalar,
    constant,
    nodes,
    read,
)
from refc.dialects.upstream import arith, tensor
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.elementwise import ScalarOp


class Emitter:
    """Writes expressions as ops, each node once. `insert` puts an op where it belongs."""

    def __init__(self, insert: Callable[[Op], object]) -> None:
        self._insert = insert
        self.values: dict[Scalar, Value] = {}

    def insert(self, op: OpT) -> OpT:
        self._insert(op)
        return op

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Opens the scope of a nested block. The values that it adds cannot be used after it."""
        count = len(self.values)
        yield
        while len(self.values) > count:
            self.values.popitem()

    def emit(self, root: Scalar) -> Value:
        if root not in self.values:
            for node in nodes([root], self.has_value):
                if node not in self.values:  # Emitting an earlier node may have needed it.
                    self.values[node] = self.emit_node(node)
        return self.values[root]

    def has_value(self, node: Scalar) -> bool:
        return node in self.values

    def emit_node(self, node: Scalar) -> Value:
        args = [self.values[arg] for arg in node.args]
        if isinstance(node, Captured):
            return node.value
        if isinstance(node, Constant) and node.type.is_complex:
            parts = [self.emit(node.real), self.emit(node.imag)]
            return self.arithmetic("complex", parts, node.type)
        if isinstance(node, Constant):
            return self.insert(arith.Constant.of(NumberAttr((node.bits, node.type)))).result
        if isinstance(node, Read):
            return self.insert(
                tensor.Extract.build(node.type, tensor=node.tensor, indices=args)
            ).result
        if isinstance(node, Linear):
            return self._emit_sum(node)
        assert isinstance(node, Apply), node
        return self.arithmetic(node.primitive, args, node.type)

    def arithmetic(self, primitive: str, args: list[Value], type: ElementType) -> Value:
        return self.insert(arith.build_arithmetic(primitive, args, type)).result

    def _emit_sum(self, node: Linear) -> Value:
        """Adds one term to the sum of the others, so that sums which start alike share ops."""
        last, factor = (ONE, node.offset) if node.offset else (node.args[-1], node.factors[-1])
        if len(node.args) == 1 and not node.offset:
            primitive, operands = "mul", [last, constant(factor)]
        else:
            primitive = "add" if factor > 0 else "sub"
            operands = [node - last * factor, last * abs(factor)]
        return self.arithmetic(primitive, list(map(self.emit, operands)), INDEX)


def lift(
    block: Block, arguments: Sequence[Scalar], other: Callable[[Op], Scalar] | None = None
) -> list[Scalar]:
    """Returns what a block of scalar ops yields. `other` lifts any op that is unknown here."""
    known: dict[Value, Scalar] = dict(zip(block.args, arguments, strict=True))

    def lifted(values: Sequence[Value]) -> list[Scalar]:
        return [known[value] if value in known else expression_of(value) for value in values]

    *ops, terminator = ops_of(block)
    for op in ops:
        if isinstance(op, arith.Arithmetic | ScalarOp):
            node = op.formula(*lifted(op.arguments))
        elif isinstance(op, tensor.Extract):
            node = read(op.tensor, lifted(op.indices))
        elif isinstance(op, arith.Constant) and isinstance(op.value, NumberAttr):
            node = expression_of(op.result)
        elif other:
            node = other(op)
        else:
            raise op.error("is not supported in a scalar body")
        known[op.result] = node
    return lifted(terminator.operands)
