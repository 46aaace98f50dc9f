"""This pass gives one name to dynamic sizes that the program has checked to be equal.

Each argument arrives with sizes of its own, and an export then asserts which of them agree. Fusion
compares sizes by name, so without this pass it cannot tell that queries and keys are equally many:

    %m = tensor.dim %q, %c0             %m = tensor.dim %q, %c0
    %n = tensor.dim %k, %c0       ->    %n = tensor.dim %k, %c0
    assert %m == %n                     assert %m == %n
    tensor.empty(%m, %n)                tensor.empty(%m, %m)
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from refc.dialects import flow
from refc.dialects.core.op import Value, ops_of
from refc.dialects.core.types import I32
from refc.dialects.upstream import arith, tensor
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.func import functions
from refc.lowering.traversal import positions_in, users_in


def unify_sizes(module: ModuleOp) -> None:
    """After a check that two arguments' sizes are equal, uses the first of them for both."""
    for function in functions(module):
        # The sizes in `fitting` are known to fit in i32.
        block, fitting = function.body, set[Value]()
        positions = positions_in(block)
        for op in ops_of(block):
            test = op.condition.owner if isinstance(op, flow.Assert) else None
            if not isinstance(test, arith.Arithmetic):
                continue
            if test.primitive == "le" and expression_of(test.operands[1]).known == I32.limits[1]:
                fitting.add(test.operands[0])
            elif test.primitive == "eq":
                sizes = {_size_behind(x, fitting).owner for x in test.operands}
                dims = sorted(
                    (x for x in sizes if isinstance(x, tensor.Dim)), key=positions.__getitem__
                )
                if len(dims) == 2:
                    _rename(dims[1].result, dims[0].result, op, block, positions)


def _size_behind(value: Value, fitting: set[Value]) -> Value:
    op = value.owner
    if isinstance(op, arith.Arithmetic) and op.primitive == "convert" and value.type is I32:
        return op.operands[0] if op.operands[0] in fitting else value
    return value


def _rename(
    old: Value, new: Value, check: Operation, block: Block, positions: dict[Operation, int]
) -> None:
    def follows_check(op: Operation) -> bool:
        """Returns whether `op` runs after the check.

        A tensor's sizes count only where it is used.
        """
        if isinstance(op, flow.TieShape) and op.parent is block:
            return all(map(follows_check, users_in(block, op.result)))
        ancestor = block.find_ancestor_op_in_block(op)
        return ancestor is not None and positions[ancestor] > positions[check]

    old.replace_uses_with_if(new, lambda use: follows_check(use.operation))
