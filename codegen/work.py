"""This module counts what a dispatch must compute and move at the least, for the profiler.

A count is a list of a factor, followed by positions among the dispatch's scalars. It stands for
their product, so one record serves every dynamic size. `spec/artifact.md` has the format.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

from refc.dialects import flow, linalg
from refc.dialects.core.op import Value, ops_of, yielded
from refc.dialects.core.types import BOOL, INDEX, TensorType, element_of
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import (
    Accumulator,
    Apply,
    Captured,
    Index,
    Loop,
    Read,
    Scalar,
    nodes,
)
from refc.dialects.upstream.func import Function
from refc.dialects.upstream.tensor import sizes_of

_MOVES = ("select", "convert", "bitcast")

COPY = {"name": "copy", "operations": [], "tensors": [[2, [1, 0], [[1, 0]]]]}


def host_call(target: str) -> dict[str, Any]:
    return {"name": f"@{target}", "operations": [], "tensors": []}


def work_of(executable: Function) -> dict[str, Any]:
    """Returns an executable's arithmetic operations, and the size and accesses of each tensor."""
    arguments = executable.body.args

    def count(sizes: Sequence[Index], factor: int = 1) -> list[int]:
        values = (size.value for size in sizes if isinstance(size, Captured))
        static = math.prod(size.known for size in sizes if size.known is not None)
        return [factor * static, *(arguments.index(x) for x in values if x in arguments)]

    ops = ops_of(executable.body)
    operations, touched = Counter[tuple[Index, ...]](), defaultdict[Value, list[list[int]]](list)
    for op in ops:
        if isinstance(op, linalg.Structured):
            for node, sizes in _steps(nest := op.nest):
                if isinstance(node, Read):
                    touched[node.tensor].append(count(sizes))
                elif _is_arithmetic(node):
                    operations[sizes] += 2 if node.primitive == "fma" else 1
            for result in op.results:  # A scatter also reads what it updates.
                touched[result].append(count(nest.sizes, 2 if nest.destinations else 1))
        elif isinstance(op, linalg.Sort | linalg.Scan | linalg.Fft | linalg.SmallMatrices):
            for value in (*op.ins, *op.results):
                touched[value].append(count(sizes_of(value)))
        if isinstance(op, linalg.Fft):
            # By convention, a complex transform takes 5 n log2 n operations, and a real one half.
            sizes, parts = sizes_of(op.ins[0]), min(len(op.ins), len(op.results))
            rows = sizes[: op.dimension] + sizes[op.dimension + 1 :]
            operations[rows] += round(2.5 * parts * op.length * math.log2(op.length))

    tied = {op.source: op.result for op in ops if isinstance(op, flow.TieShape)}
    in_memory = [tied.get(x, x) for x in arguments if isinstance(x.type, TensorType)]
    return {
        "name": executable.sym_name,
        "operations": [count(sizes, times) for sizes, times in operations.items()],
        "tensors": [
            [element_of(x).bytes, count(sizes_of(x)), touched[x]]
            for x in (*in_memory, *yielded(executable.body))
            if x in touched
        ],
    }


def _steps(nest: Nest) -> Iterator[tuple[Scalar, tuple[Index, ...]]]:
    """Yields each node, with the sizes of the loops in which its value changes."""
    everywhere, changes = frozenset(range(len(nest.sizes))), dict[Scalar, frozenset[int]]()
    for node in nodes(nest.roots):
        if isinstance(node, Loop):
            changes[node] = frozenset([node.position])
        elif isinstance(node, Accumulator):
            changes[node] = everywhere
        else:
            changes[node] = frozenset().union(*(changes[arg] for arg in node.args))
        yield node, tuple(nest.sizes[position] for position in sorted(changes[node]))


def _is_arithmetic(node: Scalar) -> TypeGuard[Apply]:
    """Returns whether a node computes on elements, and not on the indices that find them."""
    if not isinstance(node, Apply) or node.primitive in _MOVES:
        return False
    return node.args[0].type not in (INDEX, BOOL)
