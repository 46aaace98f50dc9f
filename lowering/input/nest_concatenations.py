"""This pass rewrites a long concatenation as short ones, each of which holds the one before.

A DenseNet joins all the features so far in each layer, so most of each result is the previous one.
Saying so lets `split-concatenations` keep them all in one tensor. A short concatenation also lowers
to a map, through which a network's layout can change, where a long one lowers to scatters:

    %c = concatenate %a, %b                  %c = concatenate %a, %b
    %d = concatenate %a, %b, %x      ->      %d = concatenate %c, %x
"""

from collections.abc import Sequence

from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.op import Value, ops_of
from refc.dialects.core.types import tensor_type, type_of
from refc.lowering.analysis.concatenations import MOST_SELECTED_INPUTS, is_worth_splitting
from refc.lowering.cleanup import function_pass
from refc.lowering.rewriting import Inserter
from refc.lowering.traversal import host_blocks

_MOST_NEW_PARTS = 10  # With more, copying each result into the next could take too long.


@function_pass
def nest_concatenations(body: Block) -> None:
    """Builds each large concatenation from an earlier one that it starts with, in short steps."""
    for block in host_blocks(body):
        earlier: dict[tuple[int, tuple[Value, ...]], Value] = {}
        for op in ops_of(block):
            if isinstance(op, stablehlo.Concatenate) and _is_suitable(op):
                parts, axis = tuple(op.inputs), op.dimension
                known = (n for n in range(len(parts) - 1, 1, -1) if (axis, parts[:n]) in earlier)
                if count := next(known, 0):
                    op.operands = [earlier[axis, parts[:count]], *parts[count:]]
                while MOST_SELECTED_INPUTS < len(op.inputs) <= _MOST_NEW_PARTS:
                    first, rest = op.inputs[:MOST_SELECTED_INPUTS], op.inputs[MOST_SELECTED_INPUTS:]
                    op.operands = [_joined(op, first), *rest]
                earlier[axis, parts] = op.result


def _is_suitable(op: stablehlo.Concatenate) -> bool:
    """Returns whether the op is large, and every part has a static size along its dimension."""
    are_static = all(type_of(part).shape[op.dimension] for part in op.inputs)
    return are_static and is_worth_splitting(op.type.shape)


def _joined(op: stablehlo.Concatenate, parts: Sequence[Value]) -> Value:
    shape = list(op.type.shape)
    shape[op.dimension] = sum(type_of(part).shape[op.dimension] or 0 for part in parts)
    type = tensor_type(shape, op.element_type)
    joined = stablehlo.Concatenate.build(type, inputs=parts, dimension=op.dimension)
    return Inserter(op).insert(joined).result
