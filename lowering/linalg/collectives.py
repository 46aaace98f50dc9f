"""Lowerings of the collective ops, for a grid of one process."""

from collections.abc import Sequence
from functools import partial

from refc.dialects.core.grid import Grid, Process
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType, compatible, element_of, type_of
from refc.dialects.scalar.expression import Index, Scalar, constant
from refc.dialects.stablehlo.collectives import Rooted
from refc.dialects.stablehlo.groups import Collective
from refc.lowering.linalg.builder import Builder, lowers


@lowers(Collective)
def collective(op: Collective, b: Builder) -> Sequence[Value]:
    """The operands, in the results' element types. Zeros if the process is in no group."""
    takes_part = bool(op.group_of(Process(Grid(1, 1), 0)))
    if isinstance(op, Rooted) and op.has_dynamic_root and takes_part:
        for position in range(len(op.data)):
            root = b.on_host(op.inputs[-1], position)
            b.require(root.eq(0), "has a root that is not in its group")

    def element(operand: Value, type: ElementType, *index: Index) -> Scalar:
        return b.extract(operand, index).to(type) if takes_part else constant(0, type)

    results = []
    for operand, result in zip(op.inputs, op.results, strict=False):
        if not compatible(type_of(operand).shape, type_of(result).shape):
            raise op.error(f"gives {result.type} only on several processes, but runs on 1")
        results.append(b.tabulate(b.shape(operand), partial(element, operand, element_of(result))))
    return results
