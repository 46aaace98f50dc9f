"""Finds how the host can compute an element of a small integer tensor by itself.

Exporters compute shapes with tensor ops. Following those back to the sizes of the arguments
saves a dispatch and a wait for each, and shows which sizes are equal.
"""

from refc.dialects import arith, linalg
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.types import INDEX
from refc.dialects.scalar.expression import Apply, Read, Scalar, constant, nodes, rewrite
from refc.dialects.scalar.primitives import HOST_PRIMITIVES
from refc.dialects.scalar.ranges import within
from refc.dialects.tensor import sizes_of
from refc.lowering.linalg.inlining import element_at, through_reshapes

_MAX_DEPTH = 48


class HostValues:
    def __init__(self) -> None:
        self._resolved: dict[Scalar, Scalar] = {}
        self.narrowed: dict[Scalar, Scalar] = {}  # sizes known to fit in i32, by their i32 form

    def resolve(self, root: Scalar, depth: int = _MAX_DEPTH) -> Scalar:
        """`root`, with the reads that remain being those the host must wait for."""

        def change(node: Scalar) -> Scalar:
            if isinstance(node, Read) and depth and _is_in_range(node):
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
        return self.narrowed.get(source, node)

    def _look_through(self, node: Read, depth: int) -> Scalar:
        source = through_reshapes(node)
        assert isinstance(source, Read)
        op = source.tensor.owner
        if isinstance(op, arith.Constant) and isinstance(op.value, DenseAttr):
            return constant(op.value.array[tuple(i.known or 0 for i in source.args)], node.type)
        if isinstance(op, linalg.Generic) and (nest := op.nest).is_map:
            element = element_at(nest, op.results.index(source.tensor), source.args)
            if _suits_host(element):
                return self.resolve(element, depth - 1)
        return node


def _is_in_range(node: Read) -> bool:
    checks = map(within, node.args, sizes_of(node.tensor))
    return all(i.known is not None for i in node.args) and all(check.known for check in checks)


def _suits_host(root: Scalar) -> bool:
    return all(
        node.type.kind in "bi"
        and (not isinstance(node, Apply) or node.primitive in HOST_PRIMITIVES)
        and (not isinstance(node, Read) or _is_in_range(node))
        for node in nodes([root])
    )
