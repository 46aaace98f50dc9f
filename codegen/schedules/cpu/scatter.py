"""The schedule for scatters of whole rows, whose targets may collide.

Each task owns the targets that hash to it. It lists its own updates, a batch at a time, and applies
them in order while it prefetches for the later ones.
"""

from refc.codegen.schedules.body import Body, elements_in, stride
from refc.codegen.schedules.cpu import loops
from refc.codegen.schedules.cpu.loops import LoopSchedule
from refc.codegen.schedules.cpu.tasks import MIN_PARALLEL_CYCLES, CpuDispatch
from refc.codegen.schedules.sizes import estimated_points, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.types import INDEX
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    constant,
    loops_in,
    minimum,
    product,
    substitute,
)
from refc.dialects.scalar.indices import unravel

_BATCH = 1024
_PREFETCH_BYTES = 8192
_GOLDEN = 0x9E3779B1  # 2^32 over the golden ratio: multiples of it spread evenly


def suits(body: Body, schedule: LoopSchedule) -> bool:
    is_of_rows = not body.steps and body.parallel == (schedule.vector_loop,)
    place = body.stores[0].place if body.stores else None
    return bool(
        is_of_rows
        and place is not None
        and stride(place.address, schedule.vector_loop) == 1
        and estimated_points(body.ordered) >= 256
    )


def emit(dispatch: CpuDispatch, body: Body, schedule: LoopSchedule) -> None:
    b, column, target = dispatch.b, schedule.vector_loop, body.stores[0].place
    length, sizes = size_of(column), list(map(size_of, body.ordered))
    threads = dispatch.machine.threads
    owners = dispatch.choices.pick(
        "owners", threads if schedule.cycles > MIN_PARALLEL_CYCLES else 1, (1, threads)
    )
    listed = dispatch.scratch(INDEX, _BATCH, "listed")
    moving = [
        place
        for place in elements_in(*body.stored)
        if stride(place.address, column) == 1 and loops_in(place.address) > loops_in(column)
    ]
    row_bytes = max(estimated_points([column]) * target.type.bytes, 64)
    distance = _PREFETCH_BYTES // row_bytes + 1 if dispatch.choices.uses("prefetch") else 0

    def owner_of(point: Point) -> Index:
        [start] = point.at([column], [ZERO]).evaluate([target.address])
        row = start >> (row_bytes // target.type.bytes - 1).bit_length()
        return (row * _GOLDEN & 0xFFFFFFFF) * owners >> 32

    def listed_at(n: Index) -> list[Index]:
        return [b.named(i, "at") for i in unravel(b.load(listed, n), sizes)]

    with (
        dispatch.distribute([constant(owners)], round(schedule.cycles / owners)) as [owner],
        b.loop("first", 0, product(sizes), _BATCH) as first,
    ):
        count, batch = b.variable(0, "count"), Span(first, minimum(_BATCH, product(sizes) - first))
        for n, point in Point(b).each("update", body.ordered, batch):
            b.store(listed, so_far := count.get(), first + n)
            count.set(so_far + owner_of(point).eq(owner).to(INDEX))
        with b.loop("n", 0, total := count.get()) as n:
            point = Point(b).at(body.ordered, listed_at(n))
            if distance:
                later = Point(b).at(body.ordered, listed_at(minimum(n + distance, total - 1)))
                starts = later.evaluate(substitute([x.address for x in moving], {column: ZERO}))
                pairs = zip(moving, starts, strict=True)
                point = point.prefetching(
                    x.moved_to(b.named(at, "next") + column) for x, at in pairs
                )
            loops.emit_row(point, body, schedule, ZERO, length)
