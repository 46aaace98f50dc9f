"""The schedule for a scatter whose order cannot matter: a thread for each update, with atomics."""

from refc.codegen.machine import Gpu
from refc.codegen.schedules.body import Body, elements_in
from refc.codegen.schedules.gpu.runs import Runs, contiguous_last
from refc.codegen.schedules.gpu.workgroups import FULL_THREADS, Workgroups
from refc.codegen.schedules.sizes import estimated_points
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import INDEX
from refc.dialects.kernel import workgroup
from refc.dialects.scalar.expression import Apply, Scalar, ceil_div

_FEW_UPDATES = 8  # that one thread may as well apply in order

Update = tuple[str, Scalar]  # the primitive, and the term that it combines with the target


def choose(body: Body, gpu: Gpu) -> list[Update] | None:
    """One for each store, if all combine an integer into their target and read no other."""
    is_narrow = estimated_points(body.parallel) < FULL_THREADS
    if body.steps or not is_narrow or estimated_points(body.ordered) <= _FEW_UPDATES:
        return None
    written, updates = {place.pointer for place, _ in body.stores}, []
    for place, value in body.stores:
        type = place.type
        if not (type.is_integer and type is not INDEX and type.bits in gpu.atomics):
            return None
        if not (isinstance(value, Apply) and value.primitive in workgroup.ATOMICS):
            return None
        terms = [x for x in value.args if x is not place]
        if len(terms) != 1 or any(x.pointer in written for x in elements_in(*terms, *place.args)):
            return None
        updates.append((value.primitive, terms[0]))
    return updates


def emit(groups: Workgroups, body: Body, updates: list[Update]) -> None:
    groups.choose_threads(range(1, groups.gpu.threads + 1))
    b, runs = groups.b, Runs(contiguous_last(body.ordered + body.parallel, body.roots))
    groups.need_tasks(ceil_div(runs.count, groups.threads))
    number = b.named(groups.task * groups.threads + groups.thread, "number")
    with b.when(number < runs.count):
        [point] = runs.points(Point(b), number)
        for (place, _), (primitive, term) in zip(body.stores, updates, strict=True):
            address, guard, value = point.evaluate([*place.args, term])
            with b.when(guard):
                at, own = b.emit(address), b.emit(value)
                b.insert(
                    workgroup.Atomic.build(
                        pointer=place.pointer, offset=at, value=own, primitive=primitive
                    )
                )
