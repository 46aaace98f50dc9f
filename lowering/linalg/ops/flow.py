"""This module lowers the `flow` ops that an input may hold."""

from collections.abc import Sequence

from refc.dialects import flow
from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of
from refc.dialects.iree.util import AssumeInt
from refc.dialects.linalg.forms import Bitcast
from refc.dialects.scalar.expression import product
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.movement import bitcast


@lowers(flow.Transfer)
def transfer(op: flow.Transfer, b: Builder) -> Value:
    """The op stays, with what is now known of its source's sizes."""
    return b.insert(type(op).build(op.source.type, source=op.source, target=op.target)).result


@lowers(flow.Reshape)
def reshape(op: flow.Reshape, b: Builder) -> Value:
    """The op stays, once its sizes are known to cover the source exactly."""
    sizes = b.result_sizes(op)
    return b.checked_reshape(op.source, sizes)


@lowers(AssumeInt)
def assume_int(op: AssumeInt, b: Builder) -> Sequence[Value]:
    """The results are the operands. Only the interpreter checks the assumptions."""
    return op.values


@lowers(Bitcast)
def bitcast_(op: Bitcast, b: Builder) -> Value:
    """The bits of a wide element are those of a run of narrow ones, the lowest first."""
    old, new, sizes = element_of(op.source), op.element_type, b.result_sizes(op)
    count, had = product(sizes), product(b.shape(op.source))
    b.require((count * new.bits).eq(had * old.bits), "changes the number of bits")
    rows = b.reshape(op.source, [count, new.bits // old.bits] if new.bits > old.bits else [had])
    return b.reshape(bitcast(b, rows, new), sizes)
