"""This module finds how the host can compute an element of a small integer tensor by itself.

Exporters compute shapes with tensor ops. Following those back to the sizes of the arguments
saves a dispatch and a wait for each, and shows which sizes are equal.
"""

from collections.abc import Callable

from refc.dialects import linalg
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import INDEX, ElementType
from refc.dialects.scalar.expression import (
    Apply,
    Read,
    Scalar,
    constant,
    nodes,
    read,
    reads_in,
    rewrite,
)
from refc.dialects.scalar.primitives import HOST_PRIMITIVES
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream import arith, tensor
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.linalg.builder.inlining import element_at, through_reshapes

_MAX_DEPTH = 48  # A value is followed back through at most this many ops.


class HostValues:
    def __init__(self) -> None:
        self._resolved: dict[Scalar, Scalar] = {}
        # This maps the i32 form of a size that fits to the size.
        self.narrowed: dict[Scalar, Scalar] = {}

    def resolve(self, root: Scalar, depth: int = _MAX_DEPTH) -> Scalar:
        """Rewrites `root` so that the reads that remain are those for which the host must wait."""

        def change(node: Scalar) -> Scalar:
            if isinstance(node, Read) and depth and is_in_range(node):
                if node not in self._resolved:
                    self._resolved[node] = self._look_through(node, depth)
                return self._resolved[node]
            return self._widened(node)

        return rewrite([root], change)[0]

    def _widened(self, node: Scalar) -> Scalar:
        if not (isinstance(node, Apply) and node.primitive == "convert" and node.type is INDEX):
            return node
        source = node.args[0]
        if isinstance(source, Apply) and source.primitive == "convert" and source.type.bits == 64:
            source = source.args[0]
        return source if source.type is INDEX else self.narrowed.get(source, node)

    def _look_through(self, node: Read, depth: int) -> Scalar:
        source = through_reshapes(node)
        assert isinstance(source, Read)
        op = source.tensor.owner
        if isinstance(op, arith.Constant) and isinstance(op.value, DenseAttr):
            return constant(op.value.array[tuple(i.known or 0 for i in source.args)], node.type)
        if isinstance(op, linalg.Generic) and (nest := op.nest).is_map:
            element = element_at(nest, op.results.index(source.tensor), source.args)
            if suits_host(element) and all(map(is_in_range, reads_in(element))):
                return self.resolve(element, depth - 1)
        return node


def traced(value: Value, follows: Callable[[Op], bool] = lambda op: True) -> Scalar:
    """Returns a scalar of the IR as an expression, through the ops that `follows` accepts."""
    known: dict[Value, Scalar] = {}
    pending = [value]
    while pending:
        op = pending[-1].owner
        if not (isinstance(op, arith.Arithmetic | tensor.Extract) and follows(op)):
            leaf = pending.pop()
            known[leaf] = expression_of(leaf)
            continue
        scalars = [x for x in op.operands if isinstance(x.type, ElementType)]
        if missing := [x for x in scalars if x not in known]:
            pending += missing
            continue
        args = [known[x] for x in scalars]
        if isinstance(op, tensor.Extract):
            known[pending.pop()] = read(op.tensor, args)
        else:
            known[pending.pop()] = op.formula(*args)
    return known[value]


def is_in_range(node: Read) -> bool:
    checks = map(within, node.args, sizes_of(node.tensor))
    return all(i.known is not None for i in node.args) and all(check.known for check in checks)


def suits_host(root: Scalar) -> bool:
    """Returns whether the host can compute `root`, with signed integers and few primitives."""
    return all(
        node.type.kind in "bi"
        and (not isinstance(node, Apply) or node.primitive in HOST_PRIMITIVES)
        for node in nodes([root])
    )
