"""Sorts a scatter's updates by target, so that each target has one owner, which applies them all.

Atomics would add floats in an order that changes from run to run, and cannot apply an arbitrary
combiner. A stable sort keeps the updates of each target in their order, so results are exact:

    for k in 0..n:                    first rounds:  order = the k, sorted by (index[k], k)
      y[index[k]] += update[k]   ->   last round, each thread s at which a new target starts:
                                        for k in order[s], order[s + 1], ... with that target:
                                          y[index[k]] += update[k]

If an update is a window, such as a row, each vector of the window has an owner of its own.
"""

from refc.codegen.schedules.body import Body, stride
from refc.codegen.schedules.gpu.access.coalescing import (
    IterationSpace,
    contiguous_last,
)
from refc.codegen.schedules.gpu.access.vectorization import inputs_of, store_vectorized
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import RESIDENT_THREADS
from refc.codegen.schedules.gpu.sort.bitonic import BitonicSort, Place, by_keys
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, points_in
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import ELEMENTS, I32, INDEX
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ZERO, Scalar, ceil_div, minimum, product, select
from refc.dialects.scalar.indices import unravel

_U32 = ELEMENTS["ui32"]
_FEW_UPDATES = 32  # A thread applies so many in order sooner than they can be sorted.


def match(dispatch: GpuDispatch) -> Body | None:
    """Matches many ordered updates with too few parallel points to fill a GPU."""
    body = dispatch.body
    fills_device = estimated_points(body.parallel) >= RESIDENT_THREADS // 2
    has_few = estimated_points(body.ordered) <= _FEW_UPDATES
    return None if body.steps or fills_device or has_few else body


def emit(dispatch: GpuDispatch, body: Body) -> None:
    b, address = dispatch.b, body.stores[0].place.address
    # The loops of a window move every target alike, so they have no say in who owns it.
    window_loops = [loop for loop in body.parallel if stride(address, loop) is not None]
    batch_loops = [loop for loop in body.parallel if loop not in window_loops]
    window = IterationSpace.vectorized(contiguous_last(window_loops, body.roots), body.roots)
    window = window.tuned(dispatch.choices)
    batches, updates = points_in(batch_loops), points_in(body.ordered)

    def keys_at(place: Place) -> list[Scalar]:
        # Targets whose addresses agree in 32 bits share an owner, which does no harm.
        corner = Point(b).at(window_loops, [ZERO] * len(window_loops))
        batch = corner.at_position(batch_loops, place.row, "i")
        return [
            batch.at_position(body.ordered, place.position, "i").evaluate([address])[0].to(_U32)
        ]

    sort = BitonicSort(dispatch, batches, updates, [_U32], is_followed=True)
    sort.emit(keys_at, by_keys)

    counts, (order, keys), threads = (
        [batches, updates, window.count],
        sort.scratch,
        dispatch.threads,
    )
    # Every round launches all the tasks, so the last one makes do with few and loops.
    dispatch.need_tasks(minimum(ceil_div(product(counts), threads), RESIDENT_THREADS // threads))
    first = dispatch.global_thread
    total = select(dispatch.round.eq(sort.rounds), product(counts), 0)
    with b.loop("number", first, total, dispatch.tasks * threads) as number:
        row, start, vector = (b.named(i, "i") for i in unravel(number, counts))
        batch, base = Point(b).at_position(batch_loops, row, "i"), row * updates
        key, before = b.load(keys, base + start), b.load(keys, base + start - 1, 1, start > 0)
        goes_on = b.variable(start.eq(0) | key.ne(before), "goes_on")
        at = b.variable(start.to(I32), "at")
        with b.while_loop(goes_on.get):
            now = at.get()
            has_next = now + 1 < updates.to(I32)
            update = b.load(order, base + now.to(INDEX)).to(INDEX)
            goes_on.set(has_next & b.load(keys, base + now.to(INDEX) + 1, 1, has_next).eq(key))
            at.set(now + 1)
            point = batch.at_position(body.ordered, update, "i")
            store_vectorized(window.points(point, vector, inputs_of(body.stores)), body.stores)


SCHEDULE = Schedule(DispatchKind.NEST, match, emit, switch="owned-targets")
