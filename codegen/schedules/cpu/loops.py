"""This schedule runs any map, reduction or scatter as plain loops, one of them vectorised.

It is the default, which the other schedules must beat. The loop along which most accesses are
contiguous becomes the vector loop, with a masked tail. The other parallel loops are distributed
over the tasks, and so are chunks of the vector loop if those loops are too short for all threads:

    for i:                          for i, chunk:                   # distributed
      for j:                          for j in chunk step lanes:
        y[i, j] = f(x[i, j])  ->        prefetch x[i, j + distance]
                                        y[i, j : j + lanes] = f(x[i, j : j + lanes])
"""

from refc.codegen.schedules.body import Body, Element, elements_in, stride
from refc.codegen.schedules.cpu.tasks import (
    LINE_ELEMENTS,
    MANY_THREADS,
    MIN_PARALLEL_CYCLES,
    CpuDispatch,
)
from refc.codegen.schedules.cpu.vectorization import Vectorization, streaming_accesses, vectorize
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import (
    divide_up,
    estimated_points,
    estimated_size,
    is_multiple,
    points_in,
    round_up,
    size_of,
)
from refc.codegen.schedules.vectors import Point
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ONE, Index, ceil_div, maximum, minimum

_ROW_OVERHEAD_CYCLES = 4  # Entering the inner loops takes about this long.
_CYCLE_FRACTIONS = 16  # Sizes are integers, so a point's cost is counted in sixteenths of a cycle.
_CHUNKS_PER_THREAD = 4  # A map is split this finely, to balance the load.
_MIN_CHUNK_CYCLES = 2000  # A shorter chunk of a map would not repay its start.
_MIN_DYNAMIC_CHUNK = 1024  # Where the cost is not known, a chunk has at least so many elements.
_PREFETCH_BYTES = 2048  # A contiguous access is prefetched this far ahead.
_PREFETCH_STEPS = 8  # A reduction down columns prefetches this many rows ahead.
_MIN_PREFETCHED_STEPS = 64  # In a shorter reduction, too many prefetches would fall past its end.


def match(dispatch: CpuDispatch) -> Vectorization:
    return vectorize(dispatch, dispatch.body)


def emit(dispatch: CpuDispatch, vectors: Vectorization) -> None:
    emit_nest(dispatch, dispatch.body, vectors)


def emit_nest(dispatch: CpuDispatch, body: Body, vectors: Vectorization) -> None:
    """Emits this task's share of `body`, which may be only a part of the dispatch's work."""
    loops = body.parallel + body.ordered
    within = (vectors.loop, *vectors.inner, *_interleaved_loops(body, vectors))
    outer = [loop for loop in body.parallel if loop not in within]
    point_cost = max(1, round(_CYCLE_FRACTIONS * vectors.cycles / max(estimated_points(loops), 1)))
    row_cost = points_in(loop for loop in loops if loop not in outer) * point_cost
    row_cycles = row_cost // _CYCLE_FRACTIONS + _ROW_OVERHEAD_CYCLES

    length = size_of(vectors.loop) if vectors.loop in body.parallel else ONE
    chunk = _chunk_size(dispatch, body, vectors, length, estimated_points(outer))
    chunks = ONE if chunk is length else ceil_div(length, maximum(chunk, 1))
    point = Point(dispatch.b).prefetching(_prefetches(dispatch, body, vectors))
    counts = [*map(size_of, outer), chunks]
    with dispatch.distribute(counts, row_cycles // maximum(chunks, 1)) as (*index, number):
        start = number * chunk
        is_even = chunks is ONE or is_multiple(length, chunk)
        stop = start + (length // chunks if is_even else minimum(chunk, length - start))
        vectors.emit(point.at(outer, index), body, (start, stop))


def _interleaved_loops(body: Body, vectors: Vectorization) -> list[Index]:
    """Returns the loops that fill the gaps of a strided access, and so share its cache lines."""
    if vectors.loop not in body.parallel:
        return []
    return [
        loop
        for loop in body.parallel
        for place in elements_in(*body.roots)
        if 0
        < abs(stride(place.address, loop) or 0) * estimated_size(loop)
        <= abs(stride(place.address, vectors.loop) or 0)
        <= LINE_ELEMENTS
    ]


def _chunk_size(
    dispatch: CpuDispatch, body: Body, vectors: Vectorization, length: Index, rows: int
) -> Index:
    """Returns how much of the vector loop's `length` goes into one unit of work."""
    is_small = length.known is not None and vectors.cycles <= MIN_PARALLEL_CYCLES
    if length is ONE or is_small:
        return length
    step, rows = max(vectors.lanes, LINE_ELEMENTS), max(rows, 1)
    if body.ordered:  # Each chunk runs all of the ordered loops, so a thread gets only one.
        if rows >= MANY_THREADS:
            return length
        return round_up(ceil_div(length, ceil_div(dispatch.threads, rows)), step)
    chunks = divide_up(_CHUNKS_PER_THREAD * MANY_THREADS, rows)
    if length.known is not None:
        chunks = min(chunks, round(vectors.cycles / rows / _MIN_CHUNK_CYCLES))
    if chunks <= 1:
        return length
    chunk = round_up(ceil_div(length, chunks), step)
    return chunk if length.known is not None else maximum(chunk, _MIN_DYNAMIC_CHUNK)


def _prefetches(dispatch: CpuDispatch, body: Body, vectors: Vectorization) -> list[Element]:
    """Returns the places to prefetch in the innermost loop, at most one in each buffer."""
    runs_down_columns = body.steps and vectors.loop in body.parallel
    if runs_down_columns and estimated_points(body.ordered[-1:]) < _MIN_PREFETCHED_STEPS:
        return []
    places = {place.pointer: place for place in streaming_accesses(body, vectors)}.values()
    point_bytes = sum(place.type.bytes for place in places)
    if not places or not dispatch.prefetches(
        estimated_points(body.parallel + body.ordered) * point_bytes
    ):
        return []
    if runs_down_columns:
        return [x.advanced(body.ordered[-1], _PREFETCH_STEPS) for x in places]
    steps = (
        _PREFETCH_BYTES // x.type.bytes // abs(stride(x.address, vectors.loop) or 1) for x in places
    )
    return [x.advanced(vectors.loop, count) for x, count in zip(places, steps, strict=True)]


SCHEDULE = Schedule(DispatchKind.NEST, match, emit, inner_switches=("prefetch",))
