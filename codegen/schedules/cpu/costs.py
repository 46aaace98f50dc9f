"""Rough costs, by which schedules are compared."""

from collections.abc import Sequence

from refc.codegen.schedules.body import elements_in, stride
from refc.codegen.schedules.vectors import NEAR_STRIDES
from refc.dialects.scalar.expression import Apply, Index, Scalar, nodes
from refc.dialects.scalar.primitives import PRIMITIVES


def cycles_of(roots: Sequence[Scalar], vector_loop: Index, lanes: int) -> float:
    """Of computing one vector."""

    def access(step: int | None) -> float:
        if step in (0, 1):
            return 1
        return 1.5 * abs(step) if step in NEAR_STRIDES and lanes > 1 else 3 * lanes - 2

    memory = sum(access(stride(element.address, vector_loop)) for element in elements_in(*roots))
    steps = [node for node in nodes(roots) if isinstance(node, Apply)]
    return memory + sum(10 if _is_function(node) else 0.4 for node in steps)


def _is_function(node: Scalar) -> bool:
    """Such as exp, and not one instruction."""
    primitive = PRIMITIVES.get(node.primitive) if isinstance(node, Apply) else None
    return primitive is not None and "math." in primitive.ops.get("f", "")
