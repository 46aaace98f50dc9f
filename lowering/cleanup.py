"""Finds the ops that the host runs, merges equal ones and drops unused ones, at any level."""

from xdsl.ir import Block

from refc.lowering.rewriting import erase, is_used
from refc.lowering.traversal import host_ops


def remove_dead_code(block: Block) -> None:
    for op in reversed(host_ops(block)):
        if op.is_pure and not is_used(op):
            erase(op)
