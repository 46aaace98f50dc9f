"""This schedule runs a map that reads along one loop and writes along another, as a transpose does.

With either loop vectorised, one side would need a gather or a scatter. So both loops are tiled,
and each square of lanes x lanes elements is loaded along its own direction and transposed in
registers:

    for i:                          for each block of 64 x 64:          # distributed
      for j:                          for i in block step lanes:
        y[i, j] = f(x[j, i])  ->        for j in block step lanes:
                                          strip[:, j] = transpose(the square of x at [j, i])
                                        for r in range(lanes):
                                          y[i + r, block] = f(strip[r, :])
"""

from typing import NamedTuple

from refc.codegen.schedules.body import Element, elements_in, stride
from refc.codegen.schedules.cpu.squares import transpose_square
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import lanes_for
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, estimated_size, is_multiple, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import BOOL
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import Index, ceil_div, minimum

_BLOCK_SIDE = 64  # A block this wide uses much of each page that it touches.
_MIN_SQUARES = 4  # A smaller map is quicker with gathers.
_MAX_TRANSPOSED_READS = 4  # Each one needs its own scratch memory, in the L1 cache.
_READ_STRIDES = (-1, 1, 2)  # A line of a square is cheap to read at these.
_SHORT_STRIDES = range(-4, 5)  # At these strides, plain loops do better with loads and shuffles.
_POINTS_PER_CYCLE = 2


class Transposition(NamedTuple):
    along: Index  # The stores are contiguous along this loop.
    across: Index  # The `reads` are contiguous, or nearly so, along this one.
    reads: list[Element]
    lanes: int


def match(dispatch: CpuDispatch) -> Transposition | None:
    body = dispatch.body
    if body.ordered or not body.stores:
        return None
    lanes, target = lanes_for(body, dispatch.machine), body.stores[0].place
    wide = [loop for loop in body.parallel if estimated_size(loop) >= max(lanes // 2, 2)]
    along = next((loop for loop in wide if stride(target.address, loop) == 1), None)
    if along is None or estimated_points(body.parallel) < _MIN_SQUARES * lanes**2:
        return None
    written = {store.place.pointer for store in body.stores}
    for across in wide:
        reads = [
            place
            for place in elements_in(*(store.value for store in body.stores))
            if stride(place.address, across) in _READ_STRIDES
            and stride(place.address, along) not in _SHORT_STRIDES
            and place.type is not BOOL
        ]
        if 0 < len(reads) <= _MAX_TRANSPOSED_READS and written.isdisjoint(x.pointer for x in reads):
            return Transposition(along, across, reads, lanes)
    return None


def emit(dispatch: CpuDispatch, plan: Transposition) -> None:
    b, body, (along, across, reads, lanes) = dispatch.b, dispatch.body, plan
    side = dispatch.choices.pick("block-columns", _BLOCK_SIDE, (32, 128), range(16, 257, 16))
    squares = [dispatch.scratch(place.type, lanes**2, "square") for place in reads]
    strips = [dispatch.scratch(place.type, lanes * side, "transposed") for place in reads]
    outer = [loop for loop in body.parallel if loop is not along and loop is not across]
    counts = [*map(size_of, outer), *(ceil_div(size_of(loop), side) for loop in (across, along))]
    next_reads, next_writes = [], []
    if dispatch.prefetches(estimated_points(body.parallel) * reads[0].type.bytes):
        writes = [x for x, _ in body.stores if stride(x.address, along) == 1]
        next_reads = [x.advanced(along, side) for x in reads if not elements_in(*x.args)]
        next_writes = [x.advanced(along, side) for x in writes]

    block_cycles = side**2 // _POINTS_PER_CYCLE
    with dispatch.distribute(counts, block_cycles) as (*index, row_block, column_block):
        top, left = b.named(row_block * side, "top"), b.named(column_block * side, "left")
        bottom, right = minimum(top + side, size_of(across)), minimum(left + side, size_of(along))
        point = Point(b).at(outer, index)
        with b.loop("row", top, bottom, lanes) as row:
            height = b.named(minimum(lanes, bottom - row), "height")
            count = None if is_multiple(size_of(across), lanes) else height
            source = point.vector_at(across, row, lanes, count).prefetching(next_reads)
            with b.loop("column", left, right, lanes) as column:
                with b.loop("line", 0, lanes) as line:
                    here = source.at([along], [b.named(minimum(column + line, right - 1), "at")])
                    here.prefetch()
                    for square, value in zip(squares, here.evaluate(reads), strict=True):
                        b.store(square, line * lanes, value, lanes)
                for square, strip in zip(squares, strips, strict=True):
                    transpose_square(b, lanes, square, b.offset(strip, column - left), side)
            with b.loop("line", 0, height) as line:
                target = point.prefetching(next_writes).at([across], [row + line])
                for here in target.along(along, left, right, lanes):
                    here.prefetch()
                    values = [b.load(x, line * side + here.first - left, lanes) for x in strips]
                    here.at(reads, values).store(body.stores)


SCHEDULE = Schedule(
    DispatchKind.NEST, match, emit, switch="turned-squares", inner_switches=("prefetch",)
)
