"""Builds the allocations and copies that several stream passes insert."""

from refc.dialects import stream
from refc.dialects.core.op import Op, Value
from refc.dialects.iree import hal
from refc.lowering.analysis.storage import size_of


def allocation(size: Value, device: str | None = None) -> Op:
    """Builds an allocation. Without a device, it gets that of the work which fills it."""
    return hal.pin(stream.AsyncAlloca.build(stream.UNPLACED, size=size), device)


def copy(source: Value, target: Value) -> Op:
    return stream.AsyncCopy.build(target.type, source=source, outs=target, size=size_of(target))
