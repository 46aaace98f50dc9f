"""This module evaluates scalar expressions on NumPy arrays, at all positions at once."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from refc.dialects.scalar.expression import Apply, Constant, Linear, Scalar, nodes
from refc.dialects.scalar.primitives import compute
from refc.elements import Array


def evaluate(
    roots: Sequence[Scalar],
    known: Mapping[Scalar, Any],
    resolve: Callable[[Scalar, list[Array]], Any] | None = None,
) -> list[Array]:
    """Returns the roots' values, and frees each intermediate array after its last use.

    The value of a leaf or a read comes from `known`, or else from `resolve`.
    """
    values = dict(known)
    order = nodes(roots, known.__contains__)
    uses = Counter([*roots, *(arg for node in order for arg in node.args)])
    for node in order:
        args = [values[arg] for arg in node.args]
        if isinstance(node, Constant):
            values[node] = np.asarray(node.value)
        elif isinstance(node, Apply):
            values[node] = compute(node.primitive, args, node.type)
        elif isinstance(node, Linear):
            scaled = (factor * arg for factor, arg in zip(node.factors, args, strict=True))
            values[node] = np.asarray(sum(scaled, np.int64(node.offset)))
        else:
            assert resolve, node
            values[node] = resolve(node, args)
        uses.subtract(node.args)
        for arg in node.args:
            if not uses[arg]:
                values.pop(arg, None)
    return [np.asarray(values[root]) for root in roots]
