"""Finds the ops that the host runs, merges equal ones and drops unused ones, at any level."""

from collections import ChainMap
from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import stablehlo
from refc.dialects.core.op import Op, ops_of
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import functions
from refc.lowering.rewriting import erase, fingerprint, is_used, replace

CONTROL_FLOW = (scf.While, scf.IndexSwitch, stablehlo.While, stablehlo.Branching)


def simplify(module: ModuleOp) -> None:
    """Computes each common subexpression once, and removes dead code."""
    for function in functions(module):
        _merge_equal(function.body, ChainMap())
        remove_dead_code(function.body)


def _merge_equal(block: Block, seen: ChainMap[Hashable, Op]) -> None:
    for op in ops_of(block):
        if isinstance(op, CONTROL_FLOW):
            for nested in op.blocks:
                _merge_equal(nested, seen.new_child())
        elif op.is_pure and (first := seen.setdefault(fingerprint(op), op)) is not op:
            replace(op, first.results)


def remove_dead_code(block: Block) -> None:
    for op in reversed(host_ops(block)):
        if op.is_pure and not is_used(op):
            erase(op)


def host_ops(block: Block) -> list[Op]:
    """A function's ops in program order, with those under control flow but in no other region."""
    found = []
    for op in ops_of(block):
        found.append(op)
        if isinstance(op, CONTROL_FLOW):
            found += (inner for nested in op.blocks for inner in host_ops(nested))
    return found


def host_blocks(block: Block) -> list[Block]:
    """`block` and those under its control flow, the innermost first."""
    owners = [op for op in reversed(host_ops(block)) if isinstance(op, CONTROL_FLOW)]
    return [*(nested for op in owners for nested in op.blocks), block]
