"""Computes each common subexpression once, and removes dead code.

Exporters repeat constants and index arithmetic, and inlining repeats whole expressions. xDSL's
`cse` works on our IR too, but this pass does half the work, as it stays out of the bodies of
reductions and the like. It also merges ops that differ only in attributes without a meaning.

    %a = exp %x                 %a = exp %x
    %b = exp %x          ->
    %y = add %a, %b             %y = add %a, %a
"""

from collections import ChainMap
from collections.abc import Hashable

from xdsl.ir import Block

from refc.dialects.core.op import Op, ops_of
from refc.lowering.analysis.fingerprint import fingerprint
from refc.lowering.cleanup import function_pass
from refc.lowering.rewriting import replace
from refc.lowering.traversal import CONTROL_FLOW


@function_pass
def simplify(body: Block) -> None:
    """Computes each common subexpression once, and removes dead code."""
    _merge_equal(body, ChainMap())


def _merge_equal(block: Block, seen: ChainMap[Hashable, Op]) -> None:
    for op in ops_of(block):
        if isinstance(op, CONTROL_FLOW):
            for nested in op.blocks:
                _merge_equal(nested, seen.new_child())
        elif op.is_pure and (first := seen.setdefault(fingerprint(op), op)) is not op:
            replace(op, first.results)
