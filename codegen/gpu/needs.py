"""What a kernel needs of a device, so that a driver can refuse it by name."""

from collections.abc import Iterator
from typing import Any

from refc.dialects import arith, kernel, workgroup
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import INDEX, ElementType, VectorType, element_of
from refc.dialects.func import Function


def helpers_of(function: Function) -> list[Function]:
    """All that it calls, each after those that it calls in turn."""
    callees = dict.fromkeys(op.function for op in walk(function) if isinstance(op, kernel.Call))
    return list(dict.fromkeys(f for callee in callees for f in (*helpers_of(callee), callee)))


def needs_of(entry: kernel.Entry) -> dict[str, Any]:
    ops = [op for function in (entry, *helpers_of(entry)) for op in walk(function)]
    shared = [op for op in ops if isinstance(op, workgroup.Shared)]
    features: dict[str, str] = {}  # with an op that needs each: arithmetic says more than a load
    for op in sorted(ops, key=lambda op: not isinstance(op, arith.Arithmetic)):
        for feature in _features(op, entry.index_bits):
            features.setdefault(feature, op.name)
    return {
        "threads": entry.threads,
        "shared_bytes": sum(op.count * kernel.pointee(op.result).bytes for op in shared),
        "is_pointer": [isinstance(t, kernel.PointerType) for t in entry.inputs[1:]],
        "features": features,
        "location": entry.where,
    }


def _features(op: Op, index_bits: int) -> Iterator[str]:
    def is_number(value: Value) -> bool:
        return isinstance(value.type, ElementType | VectorType)

    for element in map(element_of, filter(is_number, (*op.operands, *op.results))):
        if (index_bits if element is INDEX else element.bits) == 64:
            yield "f64" if element.is_float else "i64"
    if (
        isinstance(op, kernel.Load | kernel.Store)
        and (size := kernel.pointee(op.pointer).bytes) < 4
    ):
        yield f"{8 * size}-bit storage"
    if isinstance(op, workgroup.Mma):
        yield "tensor cores"
