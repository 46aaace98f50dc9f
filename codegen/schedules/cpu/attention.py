"""This schedule runs attention a strip of queries at a time, so that its scores stay in the cache.

As separate dispatches, the scores of all queries would go to memory and back several times. Here
only MR rows of them exist at once. It takes what `flash_attention` cannot, such as weights that are
also a result. The arithmetic is that of the separate dispatches, less the products that are masked:

    s = q @ k.T             for each head, and each part of its queries:        # distributed
    p = softmax(s)    ->      pack k and v into panels
    y = p @ v                 for each strip of MR queries:
                                s = q[strip] @ k.T          # up to the last key that is not masked
                                p = softmax(s)              # any nests that work along rows
                                y[strip] = p @ v            # up to the last weight that is not 0
"""

import math
from collections.abc import Sequence

from refc.codegen.machine import Cpu
from refc.codegen.schedules.body import Body, Element
from refc.codegen.schedules.cpu.gemm.macrokernel import Macrokernel
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.gemm.packing import Block
from refc.codegen.schedules.cpu.gemm.tiling import MAX_TILE_ROWS, step_cycles, tiles_for
from refc.codegen.schedules.cpu.gemm.views import Gemm
from refc.codegen.schedules.cpu.tasks import LINE_ELEMENTS, CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vectorize
from refc.codegen.schedules.loop_nest import SUM_BLOCK
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import divide_up, estimated_points, round_up, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects import flow
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX, element_of, type_of
from refc.dialects.flow import DispatchKind
from refc.dialects.linalg.nest import contraction_factors
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Index,
    Loop,
    Scalar,
    ceil_div,
    constant,
    maximum,
    minimum,
    product,
    rewrite,
    select,
)
from refc.lowering.analysis.attention import Attention, Phase, as_attention, factors_of, uses_sum
from refc.lowering.analysis.estimates import estimate

_MIN_KEYS_TO_SKIP = 96  # With fewer keys, finding the masked ones costs more than it saves.
_ENOUGH_HEADS_PER_THREAD = 8  # So many heads balance the load, even if they do not divide evenly.
_PARTS_PER_THREAD = 4  # Fewer heads are split until each thread has about this many parts.
_MIN_PART_QUERIES = 32  # Each part packs the keys and values again, which fewer would not repay.

_FIRST_QUERY = Loop(INDEX, (), -1, ONE)  # This placeholder stands for the start of the strip.


def match(dispatch: CpuDispatch) -> Attention | None:
    return as_attention(dispatch.ops)


def emit(dispatch: CpuDispatch, attention: Attention) -> None:
    unit = _Unit(dispatch, attention)
    *batch, queries = map(size_of, attention.phases[0].rows)
    heads = product(size for size in batch if size.known is not None).known or 1

    def default_parts(threads: Index) -> Index:
        is_balanced = (heads >= _ENOUGH_HEADS_PER_THREAD * threads) | (heads % threads).eq(0)
        parts = select(is_balanced, 1, ceil_div(_PARTS_PER_THREAD * threads, heads))
        return minimum(parts, divide_up(estimate(queries), _MIN_PART_QUERIES))

    parts = dispatch.pick_for_threads("parts", default_parts, (1, 2, 4, 8))
    part = ceil_div(queries, parts * unit.strip_rows) * unit.strip_rows
    cycles = part * round(unit.query_cycles)
    with dispatch.distribute([product(batch), parts], cycles) as (head, number):
        start = dispatch.b.named(number * part, "first_query")
        unit.emit(head, Span(start, minimum(part, queries - start)))


def emit_by_queries(dispatch: CpuDispatch, attention: Attention) -> None:
    """Runs each query through all the nests as plain loops, which suits a step of decoding."""
    strides, phases = _allocate_strips(dispatch, attention), attention.phases
    bodies = [_body_of(dispatch, phase, strides) for phase in phases]
    vectors = [vectorize(dispatch, body, f"nest{n}-") for n, body in enumerate(bodies)]
    *batch, queries = map(size_of, phases[0].rows)
    cycles = round(sum(x.cycles for x in vectors))
    with dispatch.distribute([product(batch), queries], cycles) as (head, query):
        for phase, body, its_vectors in zip(phases, bodies, vectors, strict=True):
            point = Point(dispatch.b).at_position(phase.rows[:-1], head, "head")
            its_vectors.emit(point.at([phase.rows[-1], _FIRST_QUERY], [query, query]), body)


class _Unit:
    """Emits one unit of work, which is a span of one head's queries."""

    def __init__(self, dispatch: CpuDispatch, attention: Attention) -> None:
        self.b, self.phases = dispatch.b, attention.phases
        strides = _allocate_strips(dispatch, attention)
        bodies = [_body_of(dispatch, phase, strides) for phase in self.phases]
        gemms = [_gemm_of(bodies[n], self.phases[n], dispatch.machine) for n in (0, -1)]
        tiles, self.query_cycles = _choose_tiles(dispatch, gemms)
        self.strip_rows = tiles[0].rows
        self.keys, self.values = (
            Macrokernel(dispatch, gemm, tile, constant(tile.rows), gemm.steps, gemm.width)
            for gemm, tile in zip(gemms, tiles, strict=True)
        )
        self.softmax = [
            (body, vectorize(dispatch, body, f"nest{n}-")) for n, body in enumerate(bodies[1:-1])
        ]
        self.query_cycles += sum(vectors.cycles for _, vectors in self.softmax)
        is_long = estimate(self.keys.gemm.width) >= _MIN_KEYS_TO_SKIP
        is_float = self.values.gemm.right.type.is_float
        self.skips = is_float and dispatch.choices.uses("skip-masked", is_long)

    def emit(self, head: Index, queries: Span) -> None:
        b = self.b
        points = [Point(b).at_position(phase.rows[:-1], head, "head") for phase in self.phases]
        self.keys.right.pack(points[0], _whole(self.keys.gemm))
        self.values.right.pack(points[-1], _whole(self.values.gemm))
        # A weight of 0 times a value that is not finite gives NaN, so that cannot be skipped.
        may_skip = _right_is_finite(points[-1], self.values.gemm) if self.skips else FALSE
        with b.loop("query", queries.start, queries.stop, self.strip_rows) as first:
            strip = Span(first, b.named(minimum(self.strip_rows, queries.stop - first), "queries"))
            inside = [point.at([_FIRST_QUERY], [first]) for point in points]
            self._multiply_keys(inside[0], strip)
            for n, (body, vectors) in enumerate(self.softmax, start=1):
                for _, row in inside[n].each("row", self.phases[n].rows[-1:], strip):
                    vectors.emit(row, body)
            self._multiply_values(inside[-1], strip, may_skip)

    def _multiply_keys(self, point: Point, strip: Span) -> None:
        """Computes the scores, and skips the last keys if a mask hides them from the strip."""
        gemm = self.keys.gemm
        block, is_used = _whole(gemm), FALSE
        for store in gemm.body.stores:
            is_used |= uses_sum(store.value)
        if self.skips and is_used is not TRUE:
            needed = _extent_where(is_used, point, gemm, strip, gemm.columns[0])
            block = block._replace(columns=Span(ZERO, needed))
        self.keys.multiply(point, strip, block, adds=FALSE)
        self.keys.epilogue(point, strip, _whole(gemm).columns)

    def _multiply_values(self, point: Point, strip: Span, may_skip: Scalar) -> None:
        """Computes the results, but skips the last values if all their weights are zero."""
        b, gemm = self.b, self.values.gemm
        block, depth = _whole(gemm), gemm.steps
        if self.skips:
            needed = _extent_where(gemm.left.ne(0), point, gemm, strip, gemm.depth[0])
            depth = b.named(select(may_skip, needed, depth), "depth")
        with b.loop("run", 0, maximum(depth, 1), SUM_BLOCK) as start:
            part = block._replace(steps=Span(start, minimum(SUM_BLOCK, depth - start)))
            self.values.multiply(point, strip, part, adds=start > 0, packed_step=start)
        self.values.epilogue(point, strip, block.columns)


def _allocate_strips(dispatch: CpuDispatch, attention: Attention) -> dict[Value, Index]:
    """Gives each intermediate tensor a strip of scratch. Returns each strip's row stride."""
    strides = {}
    for tensor, length in attention.lengths.items():
        if type(reshape := tensor.owner) is flow.Reshape:
            dispatch.pointers[tensor] = dispatch.pointers[reshape.source]
        elif tensor not in dispatch.pointers:
            # A spare cache line spreads the rows over the cache's sets.
            stride = ONE if length is ONE else round_up(length, LINE_ELEMENTS) + LINE_ELEMENTS
            strip = dispatch.scratch(element_of(tensor), MAX_TILE_ROWS * stride, "rows")
            dispatch.pointers[tensor], strides[strip] = strip, stride
        if dispatch.pointers[tensor] in strides:
            shape = type_of(tensor).shape
            last = max(d for d, size in enumerate(shape) if size != 1)
            dispatch.row_dims[tensor] = len(shape) if length is ONE else last
    return strides


def _body_of(dispatch: CpuDispatch, phase: Phase, strides: dict[Value, Index]) -> Body:
    """Returns a phase's body, in which each query uses its own row of the strips."""

    def in_own_row(node: Scalar) -> Scalar:
        if isinstance(node, Element) and node.pointer in strides:
            row = (phase.rows[-1] - _FIRST_QUERY) * strides[node.pointer]
            return node.with_args((node.address + row, node.guard))
        return node

    body = dispatch.flatten(phase.nest, phase.outputs, phase.rows)
    return body.with_roots(rewrite(body.roots, in_own_row))


def _gemm_of(body: Body, phase: Phase, machine: Cpu) -> Gemm:
    queries = phase.rows[-1]
    left, right = factors_of(contraction_factors(body.steps, body.ordered) or (), queries)
    return Gemm(body, left, right, (queries,), body.parallel, machine.lanes(left.type))


def _whole(gemm: Gemm) -> Block:
    return Block(Span(ZERO, gemm.width), Span(ZERO, ONE), Span(ZERO, gemm.steps))


def _choose_tiles(dispatch: CpuDispatch, gemms: Sequence[Gemm]) -> tuple[list[Tile], float]:
    """Returns a tile for each GEMM, all of one height, and their cycles for one query."""

    def best(gemm: Gemm, rows: int) -> tuple[float, Tile]:
        height, width, depth = map(estimated_points, (gemm.rows, gemm.columns, gemm.depth))
        tiles = (tile for tile in tiles_for(gemm, dispatch.machine) if tile.rows == rows)
        costs = ((step_cycles(x, height, width, depth) * depth / height, x) for x in tiles)
        return min(costs, key=lambda option: option[0])

    heights = {tile.rows for tile in tiles_for(gemms[0], dispatch.machine)}
    cycles = {rows: sum(best(gemm, rows)[0] for gemm in gemms) for rows in heights}
    rows = dispatch.choices.pick("tile-rows", min(cycles, key=cycles.__getitem__), heights)
    return [best(gemm, rows)[1] for gemm in gemms], cycles[rows]


def _extent_where(holds: Scalar, point: Point, gemm: Gemm, strip: Span, loop: Index) -> Index:
    """Returns how much of `loop`, in whole vectors, covers the strip's points where `holds`."""
    b, size = point.b, size_of(loop)
    vectors = b.variable(constant(0, I32), "vectors", gemm.lanes)
    for _, row in point.each("row", gemm.rows, strip):
        for here in row.along(loop, 0, size, gemm.lanes):
            so_far, reach = vectors.get(), (here.first // gemm.lanes + 1).to(I32)
            is_needed = here.mask & here.evaluate([holds])[0]
            vectors.set(select(is_needed, maximum(so_far, reach), so_far))
    most = b.across_lanes("max", vectors.get()).to(INDEX)
    return b.named(minimum(most * gemm.lanes, size), "needed")


def _right_is_finite(point: Point, gemm: Gemm) -> Scalar:
    """Emits a scan of the whole right factor, and returns whether all of it is finite."""
    b = point.b
    found = b.variable(constant(0, I32), "not_finite", gemm.lanes)
    for _, row in point.each("step", gemm.depth, Span(ZERO, gemm.steps)):
        for here in row.along(gemm.columns[0], 0, gemm.width, gemm.lanes):
            is_not_finite = here.mask & ~(abs(here.evaluate([gemm.right])[0]) < math.inf)
            found.set(select(is_not_finite, 1, found.get()))
    return b.named(b.across_lanes("or", found.get()).eq(0), "is_finite")


SCHEDULE = Schedule(DispatchKind.ATTENTION, match, emit, inner_switches=("skip-masked",))
