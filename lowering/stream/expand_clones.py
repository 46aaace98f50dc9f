"""Splits each clone that `elide-copies` has left into an allocation and a copy.

Later passes then see one kind of op that makes storage and one that fills it, so they can place
the storage of a clone like any other.

    %own = async.clone %x, %size    ->    %new = async.alloca %size
                                          %own = async.copy %x, %new, %size
"""

from refc.dialects import stream
from refc.dialects.core.op import Op
from refc.lowering.cleanup import op_pass
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.stream.utils.building import allocation, copy


@op_pass
def expand_clones(op: Op) -> None:
    """Writes each clone that remains as an allocation and a copy."""
    if isinstance(op, stream.AsyncClone):
        inserter = Inserter(op)
        target = inserter.insert(allocation(op.size)).result
        replace(op, inserter.insert(copy(op.source, target)).results)
