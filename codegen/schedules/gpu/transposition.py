"""Transposes square tiles through shared memory, for a map that reads and stores along two loops.

Whichever loop neighbouring threads follow, either the reads or the stores would be strided. So a
workgroup reads a tile along the source, and takes it out along the result. Each row of the tile is
padded by a word, so that a warp has no bank conflict in either direction:

    for i, j:                       each workgroup, at (i0, j0):
      y[i, j] = f(x[j, i])    ->      for j, i in 32 x 32:  tile[j, i] = x[j0 + j, i0 + i]
                                      barrier
                                      for i, j in 32 x 32:  y[i0 + i, j0 + j] = f(tile[j, i])
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from refc.codegen.schedules.body import Element, elements_in, stride
from refc.codegen.schedules.gpu.access.coalescing import (
    IterationSpace,
    contiguity,
    contiguous_last,
    dominant_accesses,
)
from refc.codegen.schedules.gpu.access.vectorization import (
    as_word,
    from_word,
    inputs_of,
    preload,
    store_vectorized,
)
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import PORTABLE_SHARED_BYTES, RESIDENT_THREADS
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import (
    estimated_points,
    estimated_size,
    is_multiple,
    points_in,
    size_of,
)
from refc.codegen.schedules.vectors import Point
from refc.dialects.flow import DispatchKind
from refc.dialects.kernel.workgroup import WARP
from refc.dialects.scalar import expression
from refc.dialects.scalar.expression import Index, Scalar
from refc.dialects.scalar.indices import unravel

_SHORTEST_SIDE = 12  # If either loop is shorter, most of a tile would be empty.
_MOST_TILES = 3  # So many small tiles of f64 fit in the shared memory of every device.
_ALL_BANKS_BYTES = 128  # The 32 banks of shared memory together are so wide.
_MOST_UNROLLED_POINTS = 16
_MOST_NODES = 800  # This bounds the code: a formula's size, times the points that repeat it.
# A map with so many points, and with both loops longer than this, takes tiles of twice the side.
_MANY_POINTS, _LONG_SIDE = 4 * RESIDENT_THREADS, 3 * WARP


class Transpose(NamedTuple):
    store_loop: Index  # The stores are contiguous along this loop,
    read_loop: Index  # and `reads` are contiguous along this one.
    reads: Sequence[Element]

    @property
    def shorter_side(self) -> int:
        return min(estimated_size(self.store_loop), estimated_size(self.read_loop))


class _Vector(NamedTuple):
    points: list[Point]
    slots: list[Index]  # Each point has this slot in a tile.
    is_in_tile: Scalar
    is_in_result: Scalar  # If it is not, its points are clamped to the result's edge.


def match(dispatch: GpuDispatch) -> Transpose | None:
    body = dispatch.body
    if body.ordered or body.steps or len(body.parallel) < 2:
        return None
    places = [store.place for store in body.stores]
    store_loop, written = contiguous_last(body.parallel, places)[-1], {x.pointer for x in places}
    strided = [
        x
        for x in dominant_accesses(body.roots)
        if x.pointer not in written and not elements_in(*x.args) and contiguity(store_loop, [x]) < 0
    ]
    read_loop = contiguous_last(body.parallel, strided)[-1]
    reads = [x for x in strided if stride(x.address, read_loop) in (1, -1)]
    plan = Transpose(store_loop, read_loop, reads[:_MOST_TILES])
    applies = reads and plan.shorter_side >= _SHORTEST_SIDE and contiguity(store_loop, places) > 0
    return plan if applies else None


def emit(dispatch: GpuDispatch, plan: Transpose) -> None:
    b, body, (store_loop, read_loop, reads) = dispatch.b, dispatch.body, plan
    dispatch.choose_threads()
    words = [as_word(x).type for x in reads]
    side = _choose_side(dispatch, plan, sum(word.bytes for word in words))
    tiled = read_loop, store_loop
    others = [loop for loop in body.parallel if loop not in tiled]
    counts = [points_in(others), *(expression.ceil_div(size_of(loop), side) for loop in tiled)]
    dispatch.need_tasks(expression.product(counts))
    dispatch.rounds = expression.select(expression.product(counts) > 0, 1, 0)
    number, *tile_index = unravel(dispatch.task, counts)
    point = Point(b).at_position(others, number, "i")
    corner = {x: b.named(n * side, "corner") for x, n in zip(tiled, tile_index, strict=True)}
    tiles = [dispatch.shared(word, side * (side + 1), "square") for word in words]
    pitch = {store_loop: side + 1, read_loop: 1}
    span = _ALL_BANKS_BYTES // max(word.bytes for word in words)

    @contextmanager
    def sweep(fast: Index, slow: Index, roots: Sequence[Scalar]) -> Iterator[list[_Vector]]:
        """Loops over the tile. A warp takes `span` points along `fast`, in several rows."""
        most = min(max(side * side // dispatch.threads, 1), _MOST_UNROLLED_POINTS)
        width = IterationSpace.vectorized([fast], roots, most).width
        unroll = max(min(most, _MOST_NODES // len(expression.nodes(roots))) // width, 1)
        shape = [side // width, side // span, width, span // width]

        def vector_at(number: Index, is_in_tile: Scalar) -> _Vector:
            high, part, low, vector = unravel(number, list(map(expression.constant, shape)))
            inside = {fast: part * (span // width) + vector, slow: high * width + low}
            index, is_in_result = {}, is_in_tile
            for loop, unit in ((fast, width), (slow, 1)):
                at, stop = corner[loop] // unit + inside[loop], size_of(loop) // unit
                if not is_multiple(size_of(loop), side):
                    at, is_in_result = expression.minimum(at, stop - 1), is_in_result & (at < stop)
                index[loop] = b.named(at, "i") * unit
            slot = b.named(inside[fast] * width * pitch[fast] + inside[slow] * pitch[slow], "slot")
            points = [point.at([fast, slow], [index[fast] + k, index[slow]]) for k in range(width)]
            slots = [slot + k * pitch[fast] for k in range(width)]
            return _Vector(points, slots, is_in_tile, is_in_result)

        count = expression.constant(side * side // width)
        with dispatch.over_threads.unrolled_loop(unroll, count) as iterations:
            yield [vector_at(*iteration) for iteration in iterations]

    def from_tiles(here: Point, slot: Index) -> Point:
        pairs = zip(tiles, reads, strict=True)
        return here.at(reads, [from_word(b.load(tile, slot), read.type) for tile, read in pairs])

    with sweep(read_loop, store_loop, reads) as vectors:
        loaded = iter(preload([here for vector in vectors for here in vector.points], reads))
        for vector in vectors:
            with b.when(vector.is_in_tile):
                for slot in vector.slots:
                    for tile, value in zip(tiles, next(loaded).evaluate(reads), strict=True):
                        b.store(tile, slot, as_word(value))
    dispatch.barrier()
    with sweep(store_loop, read_loop, body.roots) as vectors:
        points = [here for x in vectors for here in map(from_tiles, x.points, x.slots)]
        loaded = iter(preload(points, inputs_of(body.stores)))
        for vector in vectors:
            points = [next(loaded) for _ in vector.points]
            store_vectorized(points, body.stores, vector.is_in_result)


def _choose_side(dispatch: GpuDispatch, plan: Transpose, point_bytes: int) -> int:
    sides = [n for n in (WARP, 2 * WARP) if n * (n + 1) * point_bytes <= PORTABLE_SHARED_BYTES]
    points = estimated_points(dispatch.body.parallel)
    is_large = points >= _MANY_POINTS and plan.shorter_side > _LONG_SIDE
    return dispatch.choices.pick("square-side", sides[-1] if is_large else WARP, sides)


SCHEDULE = Schedule(DispatchKind.NEST, match, emit, switch="turned-squares")
