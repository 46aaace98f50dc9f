"""Lowerings of the ops that place tensors."""

from refc.dialects import flow
from refc.dialects.core.op import Value
from refc.lowering.linalg.builder import Builder, lowers


@lowers(flow.Transfer)
def transfer(op: flow.Transfer, b: Builder) -> Value:
    """The same op, with what is now known of its source's sizes."""
    return b.insert(type(op).build(op.source.type, source=op.source, target=op.target)).result
