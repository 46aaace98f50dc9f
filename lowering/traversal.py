"""Read-only queries on a function: the ops that the host runs, their order and their users.

The host runs a function's own ops and those under its loops and branches. Any other region, such
as the body of a reduction, belongs to a kernel.
"""

from xdsl.ir import Block, Operation

from refc.dialects import stablehlo
from refc.dialects.core.op import Op, Value, captures, ops_of, walk
from refc.dialects.upstream import scf

CONTROL_FLOW = (scf.While, scf.IndexSwitch, stablehlo.While, stablehlo.Branching)


def host_ops(block: Block) -> list[Op]:
    """Lists the ops of `block` and those under its control flow, in program order."""
    found = []
    for op in ops_of(block):
        found.append(op)
        if isinstance(op, CONTROL_FLOW):
            found += (inner for nested in op.blocks for inner in host_ops(nested))
    return found


def ops_in_loops(block: Block) -> list[Op]:
    """Lists those of the `host_ops` that the body of a loop repeats."""
    loops = (op for op in host_ops(block) if isinstance(op, scf.While))
    return list(dict.fromkeys(op for loop in loops for op in host_ops(loop.after)))


def has_effects(op: Op) -> bool:
    """Returns whether `op` checks something or calls Python, itself or under its control flow."""
    inside = (x for x in walk(op) if not isinstance(x, CONTROL_FLOW))
    return not all(x.is_pure or x.is_terminator for x in inside)


def host_blocks(block: Block) -> list[Block]:
    """Lists `block` and the blocks under its control flow, the innermost first."""
    owners = [op for op in reversed(host_ops(block)) if isinstance(op, CONTROL_FLOW)]
    return [*(nested for op in owners for nested in op.blocks), block]


def users_in(block: Block, value: Value) -> list[Operation]:
    """Lists the ops of `block` that use `value`, themselves or in their regions."""
    found = (block.find_ancestor_op_in_block(use.operation) for use in value.uses)
    return [op for op in found if op is not None]


def positions_in(block: Block) -> dict[Operation, int]:
    return {op: position for position, op in enumerate(block.ops)}


def is_used_outside(value: Value, ops: set[Op], block: Block) -> bool:
    return not ops.issuperset(users_in(block, value))


def values_defined_by(op: Op) -> list[Value]:
    """Lists the results of `op`, and the arguments of its blocks."""
    return [*op.results, *(argument for block in op.blocks for argument in block.args)]


def host_inputs(op: Op) -> list[Value]:
    """Lists what one of the `host_ops` uses. The ops under control flow count on their own."""
    return [*op.operands, *(() if isinstance(op, CONTROL_FLOW) else captures(op))]
