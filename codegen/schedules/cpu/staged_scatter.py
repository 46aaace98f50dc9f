"""This schedule runs a scatter of single elements whose targets take some work to compute.

The updates may collide, so they are applied one by one. But their targets do not depend on each
other, and can be computed in vectors. The scalar loop is then short enough for the processor to
overlap its cache misses:

    for u:                              for each batch of updates:
      y[f(index[u])] += x[u]     ->       targets[:] = f(index[batch])      # vectorised
                                          for u in batch:
                                            y[targets[u]] += x[u]

If the targets are far too many for a core's cache, the threads share the misses. Each scans all the
updates, and applies those whose targets it owns.
"""

from refc.codegen.schedules.body import Element, elements_in
from refc.codegen.schedules.cpu.tasks import CpuDispatch, hashed
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_size, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import yielded
from refc.dialects.core.types import I32, INDEX, element_of
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ONE, TRUE, Apply, Index, minimum, nodes, select
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.estimates import estimated_count

_BATCH = 1024  # So many targets fit in the L1 cache. It is a whole number of vectors.
_MIN_ADDRESS_OPS = 8  # A shorter formula takes less time than storing and loading its result.
_MISS_CYCLES = 10  # An update that misses the cache takes about this long, as misses overlap.
_FEWEST_CACHES = 6  # Sharing pays if the targets take so many times a core's cache.
_MOST_OWNERS = 16  # With more, scanning would take nearly all of the time.
_RUN_BITS = 8  # An owner has runs of 2^8 targets, so that owners seldom share a cache line.


def match(dispatch: CpuDispatch) -> Element | None:
    body = dispatch.body
    if body.parallel or len(body.ordered) != 1 or len(body.stores) != 1:
        return None
    target = body.stores[0].place
    ops = sum(isinstance(node, Apply) for node in nodes([target.address]))
    pays = (ops >= _MIN_ADDRESS_OPS or _misses_cache(dispatch)) and elements_in(target.address)
    return target if pays and estimated_size(body.ordered[0]) >= _BATCH else None


def _misses_cache(dispatch: CpuDispatch) -> bool:
    result = yielded(dispatch.executable.body)[0]
    size = estimated_count(sizes_of(result)) * element_of(result).bytes
    return size > _FEWEST_CACHES * dispatch.machine.cache_bytes


def emit(dispatch: CpuDispatch, target: Element) -> None:
    b, [loop], lanes = dispatch.b, dispatch.body.ordered, dispatch.machine.lanes(I32)
    targets, listed = (dispatch.scratch(INDEX, _BATCH, name) for name in ("targets", "listed"))
    is_shared = _misses_cache(dispatch) and dispatch.choices.uses("owned-targets")
    owners = minimum(dispatch.threads, _MOST_OWNERS) if is_shared else ONE

    def update(k: Index, address: Index) -> None:
        point = Point(b).at([loop, target.address, target.guard], [k, address, TRUE])
        point.store(dispatch.body.stores)

    with (
        dispatch.distribute([owners], size_of(loop) * _MISS_CYCLES // owners) as [owner],
        b.loop("first", 0, size_of(loop), _BATCH) as first,
    ):
        stop = b.named(minimum(first + _BATCH, size_of(loop)), "stop")
        is_own = hashed(target.address >> _RUN_BITS, owners).eq(owner) if is_shared else TRUE
        for here in Point(b).along(loop, first, stop, lanes):
            [addresses] = here.evaluate([select(target.guard & is_own, target.address, -1)])
            b.store(targets, here.first - first, addresses, lanes)
        if not is_shared:
            with b.loop("k", first, stop) as k, b.when((at := b.load(targets, k - first)) >= 0):
                update(k, at)
            return
        count = b.variable(0, "count")
        with b.loop("k", 0, stop - first) as k:
            # This needs no branch: another owner's update is overwritten by the next one.
            b.store(listed, so_far := count.get(), k)
            count.set(so_far + (b.load(targets, k) >= 0).to(INDEX))
        with b.loop("n", 0, count.get()) as n:
            update(first + (k := b.load(listed, n)), b.load(targets, k))


SCHEDULE = Schedule(DispatchKind.SCATTER, match, emit, switch="staged-targets")
