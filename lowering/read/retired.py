"""Ops that only an input holds. Each is replaced by others as soon as it is verified."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block
from xdsl.rewriter import InsertPoint, Rewriter

from refc.dialects.core import syntax
from refc.dialects.core.op import Op, Value, last_op, walk
from refc.lowering.read.names import Names


def replace_retired_ops(module: ModuleOp, names: Names) -> bool:
    """Whether there were any."""
    retired = [op for op in walk(module) if isinstance(op, Retired)]
    for op in retired:
        for result, value in zip(op.results, op.replacement(names), strict=True):
            result.replace_all_uses_with(value)
        Rewriter.erase_op(op)
    return bool(retired)


class Retired(Op):
    def replacement(self, names: Names) -> Sequence[Value]:
        raise NotImplementedError

    def emit(
        self, cls: type[Any], operands: Sequence[Value], types: Sequence[Attribute], **given: Any
    ) -> Sequence[Value]:
        """Puts an op before this one."""
        op: Op = syntax.assemble(cls, operands, types, given)
        op.location = self.location
        Rewriter.insert_op(op, InsertPoint.before(self))
        return op.results

    def splice(self, block: Block) -> Sequence[Value]:
        """Moves before this op a block that takes its operands, and gives what that yields."""
        ending = last_op(block)
        Rewriter.inline_block(block, InsertPoint.before(self), self.operands)
        results = list(ending.operands)
        Rewriter.erase_op(ending)
        return results
