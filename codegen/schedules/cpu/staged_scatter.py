"""This schedule runs a scatter of single elements whose targets take some work to compute.

The updates may collide, so they are applied one by one. But their targets do not depend on each
other, and can be computed in vectors. The scalar loop is then short enough for the processor to
overlap its cache misses:

    for u:                              for each batch of updates:
      y[f(index[u])] += x[u]     ->       targets[:] = f(index[batch])      # vectorised
                                          for u in batch:
                                            y[targets[u]] += x[u]
"""

from refc.codegen.schedules.body import Element, elements_in
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_size, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import I32, INDEX
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import TRUE, Apply, minimum, nodes, select

_BATCH = 1024  # So many targets fit in the L1 cache. It is a whole number of vectors.
_MIN_ADDRESS_OPS = 8  # A shorter formula takes less time than storing and loading its result.


def match(dispatch: CpuDispatch) -> Element | None:
    body = dispatch.body
    if body.parallel or len(body.ordered) != 1 or len(body.stores) != 1:
        return None
    target = body.stores[0].place
    ops = sum(isinstance(node, Apply) for node in nodes([target.address]))
    is_costly = ops >= _MIN_ADDRESS_OPS and elements_in(target.address)
    return target if is_costly and estimated_size(body.ordered[0]) >= _BATCH else None


def emit(dispatch: CpuDispatch, target: Element) -> None:
    b, [loop], lanes = dispatch.b, dispatch.body.ordered, dispatch.machine.lanes(I32)
    targets = dispatch.scratch(INDEX, _BATCH, "targets")
    with b.loop("first", 0, size_of(loop), _BATCH) as first:
        stop = b.named(minimum(first + _BATCH, size_of(loop)), "stop")
        for here in Point(b).along(loop, first, stop, lanes):
            [addresses] = here.evaluate([select(target.guard, target.address, -1)])
            b.store(targets, here.first - first, addresses, lanes)
        with b.loop("k", first, stop) as k, b.when((address := b.load(targets, k - first)) >= 0):
            point = Point(b).at([loop, target.address, target.guard], [k, address, TRUE])
            point.store(dispatch.body.stores)


SCHEDULE = Schedule(DispatchKind.SCATTER, match, emit, switch="staged-targets")
