"""Gives each update of a scatter a thread of its own, which applies it with an atomic.

Updates that may hit the same target must normally run in order. If they combine integers by `add`,
`min`, `max`, `and`, `or` or `xor`, then every order gives the same bits, so all can run at once:

    for k in 0..n:                       each thread k:
      y[index[k]] += update[k]     ->      atomic_add(y[index[k]], update[k])
"""

from typing import Any

from refc.codegen.schedules.body import elements_in
from refc.codegen.schedules.gpu.access.coalescing import contiguous_last
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import RESIDENT_THREADS
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, points_in
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import INDEX
from refc.dialects.flow import DispatchKind
from refc.dialects.kernel import workgroup
from refc.dialects.scalar.expression import Apply, Scalar, ceil_div

_FEW_UPDATES = 8  # One thread may as well apply so many in order.

# An update is a primitive, and the term that it combines with the target.
Update = tuple[str, Scalar]


def match(dispatch: GpuDispatch) -> list[Update] | None:
    """Returns each store's update, if all combine an integer into a target and read no other."""
    body = dispatch.body
    fills_device = estimated_points(body.parallel) >= RESIDENT_THREADS
    if body.steps or fills_device or estimated_points(body.ordered) <= _FEW_UPDATES:
        return None
    written, updates = {place.pointer for place, _ in body.stores}, []
    for place, value in body.stores:
        type = place.type
        if not (type.is_integer and type is not INDEX and type.bits in dispatch.gpu.atomics):
            return None
        if not (isinstance(value, Apply) and value.primitive in workgroup.ATOMICS):
            return None
        terms = [x for x in value.args if x is not place]
        if len(terms) != 1 or any(x.pointer in written for x in elements_in(*terms, *place.args)):
            return None
        updates.append((value.primitive, terms[0]))
    return updates


def emit(dispatch: GpuDispatch, updates: list[Update]) -> None:
    dispatch.choose_threads(range(1, dispatch.gpu.threads + 1))
    b, body = dispatch.b, dispatch.body
    loops = contiguous_last(body.ordered + body.parallel, body.roots)
    dispatch.need_tasks(ceil_div(points_in(loops), dispatch.threads))
    number = b.named(dispatch.global_thread, "number")
    with b.when(number < points_in(loops)):
        point = Point(b).at_position(loops, number, "i")
        for (place, _), (primitive, term) in zip(body.stores, updates, strict=True):
            address, guard, value = point.evaluate([*place.args, term])
            with b.when(guard):
                operands: dict[str, Any] = {"offset": b.emit(address), "value": b.emit(value)}
                b.insert(
                    workgroup.Atomic.build(pointer=place.pointer, primitive=primitive, **operands)
                )


SCHEDULE = Schedule(DispatchKind.NEST, match, emit, switch="atomics")
