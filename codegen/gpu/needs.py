"""This module lists what a kernel needs of a device, so that a driver can refuse it by name."""

from collections.abc import Callable, Iterator
from typing import Any

from refc.codegen.machine import Gpu
from refc.dialects import kernel
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import INDEX, ElementType, VectorType, element_of
from refc.dialects.kernel import tensor_cores, workgroup
from refc.dialects.upstream import arith
from refc.dialects.upstream.func import Function

# A target's generations differ in these features. Each has its op, and a test for it.
_OPTIONAL: dict[str, tuple[type[Op], Callable[[Gpu], bool]]] = {
    "subgroups": (workgroup.Exchange, lambda gpu: gpu.subgroup > 1),
    "asynchronous copies": (tensor_cores.CopyAsync, lambda gpu: gpu.copies_async),
    "tensor cores": (tensor_cores.Mma, lambda gpu: bool(gpu.products)),
    "warp groups": (
        tensor_cores.GroupMma,
        lambda gpu: any(x.threads == tensor_cores.WARP_GROUP for x in gpu.products),
    ),
}


def helpers_of(function: Function) -> list[Function]:
    """Returns all functions that one calls, each after those that it calls in turn."""
    callees = dict.fromkeys(op.function for op in walk(function) if isinstance(op, kernel.Call))
    return list(dict.fromkeys(f for callee in callees for f in (*helpers_of(callee), callee)))


def needs_of(entry: kernel.Entry) -> dict[str, Any]:
    ops = [op for function in (entry, *helpers_of(entry)) for op in walk(function)]
    shared = [op for op in ops if isinstance(op, workgroup.Shared)]
    # Each names an op that needs it. Arithmetic says more than a load does.
    features: dict[str, str] = {}
    for op in sorted(ops, key=lambda op: not isinstance(op, arith.Arithmetic)):
        for feature in _features(op, entry.index_bits):
            features.setdefault(feature, op.name)
    products = (op for op in ops if isinstance(op, tensor_cores.Mma | tensor_cores.GroupMma))
    return {
        "threads": entry.threads,
        "shared_bytes": sum(op.bytes for op in shared),
        "is_pointer": [isinstance(t, kernel.PointerType) for t in entry.inputs[1:]],
        "features": features,
        "factors": next((op.factors for op in products), None),
        "location": entry.where,
    }


def is_met_by(needs: dict[str, Any], gpu: Gpu) -> bool:
    lacks = {feature for feature, (_, has) in _OPTIONAL.items() if not has(gpu)}
    return needs["shared_bytes"] <= gpu.shared_bytes and lacks.isdisjoint(needs["features"])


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
    yield from (feature for feature, (ops, _) in _OPTIONAL.items() if isinstance(op, ops))


def needs_exact_fma(op: arith.Arithmetic) -> bool:
    """Returns whether a formula may rely on an fma's one rounding.

    If it only adds a product to a variable, as in a matmul, then a device's own fma will do.
    """
    source, user = op.arguments[2].owner, op.result.get_user_of_unique_use()
    if isinstance(source, kernel.Get) and isinstance(user, kernel.Set):
        return source.variable is not user.variable
    return True
