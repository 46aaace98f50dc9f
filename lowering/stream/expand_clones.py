"""Splits each clone that `elide-copies` has left into an allocation and a copy.

Later passes then see one kind of op that makes storage and one that fills it, so they can place
the storage of a clone like any other.

    %own = async.clone %x, %size    ->    %new = async.alloca %size
                                          %own = async.copy %x, %new, %size
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stream
from refc.dialects.core.op import ops_of
from refc.dialects.upstream.func import functions
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.stream.utils.building import allocation, copy
from refc.lowering.traversal import host_blocks


def expand_clones(module: ModuleOp) -> None:
    """Writes each clone that remains as an allocation and a copy."""
    for function in functions(module):
        for op in (op for block in host_blocks(function.body) for op in ops_of(block)):
            if isinstance(op, stream.AsyncClone):
                inserter = Inserter(op)
                target = inserter.insert(allocation(op.size)).result
                replace(op, inserter.insert(copy(op.source, target)).results)
