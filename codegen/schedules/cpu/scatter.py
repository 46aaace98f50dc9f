"""This schedule runs a scatter of whole rows in parallel, although their targets may collide.

Updates of one target must be applied in order, so the updates cannot be divided freely. Each task
owns the targets that hash to it (owner computes). Every task scans all the indices, which is cheap
beside moving the rows, and knowing its next updates lets it prefetch them:

    for u:                                for owner:                        # distributed
      for j:                                for each batch of updates:
        y[index[u], j] += x[u, j]   ->        listed = [u for u in batch if hash(index[u]) == owner]
                                              for u in listed:
                                                y[index[u], :] += x[u, :]   # vectorised
"""

from refc.codegen.schedules.body import elements_in, stride
from refc.codegen.schedules.cpu.tasks import MIN_PARALLEL_CYCLES, CpuDispatch, hashed
from refc.codegen.schedules.cpu.vectorization import Vectorization, vectorize
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, estimated_size, points_in
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.types import INDEX
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ONE, ZERO, Index, loops_in, minimum

_MIN_UPDATES = 256  # Fewer rows than this do not repay the listing.
_MIN_ROW_LENGTH = 8  # A shorter row takes less time to update than to list.
_BATCH = 1024  # A list of this many updates fits in the L1 cache.
_PREFETCH_BYTES = 8192  # The rows that are being prefetched add up to about this much.


def match(dispatch: CpuDispatch) -> Vectorization | None:
    body = dispatch.body
    if not body.stores or estimated_points(body.ordered) < _MIN_UPDATES:
        return None
    vectors = vectorize(dispatch, body)
    is_contiguous = stride(body.stores[0].place.address, vectors.loop) == 1
    is_long = estimated_size(vectors.loop) >= _MIN_ROW_LENGTH
    return vectors if body.parallel == (vectors.loop,) and is_contiguous and is_long else None


def emit(dispatch: CpuDispatch, vectors: Vectorization) -> None:
    b, body = dispatch.b, dispatch.body
    column, target, updates = vectors.loop, body.stores[0].place, points_in(body.ordered)
    is_large = vectors.cycles > MIN_PARALLEL_CYCLES
    options = 1, dispatch.machine.tuned_threads
    owners = dispatch.pick_for_threads("owners", lambda n: n if is_large else ONE, options)
    listed = dispatch.scratch(INDEX, _BATCH, "listed")
    rows = [
        place
        for place in elements_in(*body.stored)
        if stride(place.address, column) == 1 and loops_in(place.address) > loops_in(column)
    ]
    # Targets within one cache line get the same owner, which avoids false sharing.
    row_bytes = max(estimated_size(column) * target.type.bytes, CACHE_LINE)
    distance = _PREFETCH_BYTES // row_bytes + 1 if dispatch.choices.uses("prefetch") else 0

    def owner_of(point: Point) -> Index:
        [start] = point.at([column], [ZERO]).evaluate([target.address])
        return hashed(start >> (row_bytes // target.type.bytes - 1).bit_length(), owners)

    def listed_update(n: Index) -> Point:
        return Point(b).at_position(body.ordered, b.load(listed, n))

    with (
        dispatch.distribute([owners], round(vectors.cycles) // owners) as [owner],
        b.loop("first", 0, updates, _BATCH) as first,
    ):
        count, batch = b.variable(0, "count"), Span(first, minimum(_BATCH, updates - first))
        for n, point in Point(b).each("update", body.ordered, batch):
            # This needs no branch: another owner's update is overwritten by the next one.
            b.store(listed, so_far := count.get(), first + n)
            count.set(so_far + owner_of(point).eq(owner).to(INDEX))
        with b.loop("n", 0, total := count.get()) as n:
            point = listed_update(n)
            if distance:
                later = listed_update(minimum(n + distance, total - 1)).at([column], [ZERO])
                starts = later.evaluate([row.address for row in rows])
                point = point.prefetching(
                    row.moved_to(b.named(start, "next") + column)
                    for row, start in zip(rows, starts, strict=True)
                )
            vectors.emit(point, body)


SCHEDULE = Schedule(
    DispatchKind.SCATTER, match, emit, switch="owned-targets", inner_switches=("prefetch",)
)
