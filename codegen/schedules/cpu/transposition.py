"""The schedule for maps that read across the direction in which they write.

It works on squares. Each such read is loaded along its own direction and turned in registers.
"""

from dataclasses import dataclass

from refc.codegen.machine import Cpu
from refc.codegen.schedules.body import Body, Element, elements_in, stride
from refc.codegen.schedules.cpu.loops import lanes_for
from refc.codegen.schedules.cpu.microkernel import transpose_square
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import estimated_points, size_of
from refc.codegen.schedules.vectors import NEAR_STRIDES, Point
from refc.dialects.core.types import BOOL
from refc.dialects.scalar.expression import Index, ceil_div, minimum, substitute

_BLOCK = 64  # a unit of work is a square of this side, so that it uses much of each page


@dataclass(frozen=True)
class Transposition:
    along: Index  # the loop that the stores follow
    across: Index
    reads: tuple[Element, ...]  # that follow `across`
    lanes: int


def choose(body: Body, machine: Cpu) -> Transposition | None:
    if body.ordered or not body.stores:
        return None
    lanes, target = lanes_for(body, machine), body.stores[0].place
    wide = [loop for loop in body.parallel if estimated_points([loop]) >= max(lanes // 2, 2)]
    along = next((loop for loop in wide if stride(target.address, loop) == 1), None)
    if along is None or estimated_points(body.parallel) < 4 * lanes**2:
        return None
    for across in wide:
        reads = [
            place
            for place in elements_in(*(store.value for store in body.stores))
            if stride(place.address, across) == 1
            and stride(place.address, along) not in (0, 1, *NEAR_STRIDES)
            and place.type is not BOOL
            and not elements_in(*place.args)
        ]
        written = {store.place.pointer for store in body.stores}
        if 0 < len(reads) <= 4 and written.isdisjoint(place.pointer for place in reads):
            return Transposition(along, across, tuple(reads), lanes)
    return None


def emit(dispatch: CpuDispatch, body: Body, plan: Transposition) -> None:
    b, along, across, lanes = dispatch.b, plan.along, plan.across, plan.lanes
    side = dispatch.choices.pick("block-columns", _BLOCK, (32, 128), range(16, 257, 16))
    squares = [dispatch.scratch(place.type, lanes**2, "square") for place in plan.reads]
    strips = [dispatch.scratch(place.type, lanes * side, "turned") for place in plan.reads]
    outer = [loop for loop in body.parallel if loop is not along and loop is not across]
    counts = [*map(size_of, outer), *(ceil_div(size_of(loop), side) for loop in (across, along))]
    prefetches = dispatch.prefetches(estimated_points(body.parallel) * plan.reads[0].type.bytes)

    with dispatch.distribute(counts, side**2 // 2) as (*index, row_block, column_block):
        top, left = b.named(row_block * side, "top"), b.named(column_block * side, "left")
        bottom, right = minimum(top + side, size_of(across)), minimum(left + side, size_of(along))
        point = Point(b).at(outer, index)
        with b.loop("row", top, bottom, lanes) as row:
            height = b.named(minimum(lanes, bottom - row), "height")
            is_whole = (size_of(across) % lanes).known == 0
            lying = point.vector_at(across, row, lanes, None if is_whole else height)
            if prefetches:
                lying = lying.prefetching(_next_block(x, along, side) for x in plan.reads)
            with b.loop("column", left, right, lanes) as column:
                with b.loop("line", 0, lanes) as line:
                    here = lying.at([along], [b.named(minimum(column + line, right - 1), "at")])
                    here.prefetch()
                    for square, value in zip(squares, here.evaluate(plan.reads), strict=True):
                        b.store(square, line * lanes, value, lanes)
                for square, strip in zip(squares, strips, strict=True):
                    transpose_square(b, lanes, square, b.offset(strip, column - left), side)
            if prefetches:
                places = [x for x, _ in body.stores if stride(x.address, along) == 1]
                point = point.prefetching(_next_block(x, along, side) for x in places)
            with b.loop("line", 0, height) as line:
                for here in point.at([across], [row + line]).along(along, left, right, lanes):
                    here.prefetch()
                    turned = [b.load(x, line * side + here.first - left, lanes) for x in strips]
                    here.at(plan.reads, turned).store(body.stores)


def _next_block(place: Element, along: Index, side: int) -> Element:
    return place.moved_to(*substitute([place.address], {along: along + side}))
