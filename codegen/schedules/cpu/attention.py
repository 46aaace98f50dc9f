"""The schedule for attention: a strip of queries at a time, so that its scores stay in the cache.

A unit of work packs the keys and the values of one head. Each strip then runs through all the
phases. The arithmetic is that of the separate dispatches, less products that cannot matter.
"""

import math
from collections.abc import Sequence

from refc.codegen.machine import Cpu
from refc.codegen.schedules.accumulation import RUN
from refc.codegen.schedules.body import Body, Element
from refc.codegen.schedules.cpu import loops
from refc.codegen.schedules.cpu.microkernel import Tile
from refc.codegen.schedules.cpu.panels import Block
from refc.codegen.schedules.cpu.products import Product
from refc.codegen.schedules.cpu.strips import Strips
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.tiling import cycles_per_product, tiles_for
from refc.codegen.schedules.sizes import estimate, estimated_points, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects import flow
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX, element_of, type_of
from refc.dialects.linalg.nest import contraction_factors
from refc.dialects.scalar.expression import (
    ONE,
    TRUE,
    ZERO,
    Accumulator,
    Apply,
    Index,
    Loop,
    Scalar,
    ceil_div,
    constant,
    maximum,
    minimum,
    nodes,
    product,
    rewrite,
    select,
)
from refc.dialects.scalar.indices import unravel
from refc.lowering.analysis.attention import Attention, Phase, factors_of

_MOST_STRIP_ROWS = 8
_FIRST_QUERY = Loop(INDEX, (), -1, ONE)  # stands for the start of the strip
_FEWEST_KEYS_TO_SKIP = 96


def _place_in_scratch(dispatch: CpuDispatch, attention: Attention) -> dict[Value, Index]:
    """Gives a strip of memory to what passes between phases. Returns how far apart its rows are."""
    pitches = {}
    for tensor, length in attention.lengths.items():
        view = tensor.owner if type(tensor.owner) is flow.Reshape else None
        if view is not None:
            dispatch.pointers[tensor] = dispatch.pointers[view.source]
        elif tensor not in dispatch.pointers:
            pitch = ONE if length is ONE else ceil_div(length, 16) * 16 + 16
            strip = dispatch.scratch(element_of(tensor), _MOST_STRIP_ROWS * pitch, "rows")
            dispatch.pointers[tensor], pitches[strip] = strip, pitch
        if dispatch.pointers[tensor] in pitches:
            shape = type_of(tensor).shape
            last = max(d for d, size in enumerate(shape) if size != 1)
            dispatch.row_dims[tensor] = len(shape) if length is ONE else last
    return pitches


def _body_of(dispatch: CpuDispatch, phase: Phase, pitches: dict[Value, Index]) -> Body:
    def in_own_row(node: Scalar) -> Scalar:
        if isinstance(node, Element) and node.pointer in pitches:
            row = (phase.rows[-1] - _FIRST_QUERY) * pitches[node.pointer]
            return node.with_args((node.address + row, node.guard))
        return node

    body = dispatch.flatten(phase.nest, phase.outputs, phase.rows)
    return body.with_roots(rewrite(body.roots, in_own_row))


def _product_of(body: Body, queries: Index, machine: Cpu) -> Product:
    left, right = factors_of(contraction_factors(body.steps, body.ordered) or (), queries)
    return Product(body, left, right, (queries,), body.parallel, machine.lanes(left.type))


def _tiles(dispatch: CpuDispatch, views: Sequence[Product]) -> tuple[list[Tile], float]:
    """One for each product, all of one height, and their cycles for a query."""

    def best(view: Product, rows: int) -> tuple[float, Tile]:
        height, width, depth = map(estimated_points, (view.rows, view.columns, view.depth))
        tiles = (tile for tile in tiles_for(view, dispatch.machine) if tile.rows == rows)
        costs = ((cycles_per_product(x, height, width, depth) * depth / height, x) for x in tiles)
        return min(costs, key=lambda option: option[0])

    heights = {tile.rows for tile in tiles_for(views[0], dispatch.machine)}
    cycles = {rows: sum(best(view, rows)[0] for view in views) for rows in heights}
    rows = dispatch.choices.pick("tile-rows", min(cycles, key=cycles.__getitem__), heights)
    return [best(view, rows)[1] for view in views], cycles[rows]


def _when_sum_matters(value: Scalar) -> Scalar:
    """A condition outside of which a select drops the sum."""
    needs: dict[Scalar, Scalar] = {}
    for node in nodes([value]):
        parts = [needs[arg] for arg in node.args]
        if isinstance(node, Apply) and node.primitive == "select" and parts[0] is ~TRUE:
            needs[node] = node.args[0] & parts[1] | ~node.args[0] & parts[2]
        else:
            needs[node] = TRUE if isinstance(node, Accumulator) else ~TRUE
            for part in parts:
                needs[node] |= part
    return needs[value]


def _extent(point: Point, view: Product, strip: Span, loop: Index, holds: Scalar) -> Index:
    """How much of `loop`, in whole vectors, covers all points of a strip where `holds` is true."""
    b, size = point.b, size_of(loop)
    vectors = b.variable(constant(0, I32), "vectors", view.lanes)
    for _, row in point.each("row", view.rows, strip):
        for here in row.along(loop, 0, size, view.lanes):
            so_far, reach = vectors.get(), (here.first // view.lanes + 1).to(I32)
            is_needed = here.mask & here.evaluate([holds])[0]
            vectors.set(select(is_needed, maximum(so_far, reach), so_far))
    most = b.across_lanes("max", vectors.get()).to(INDEX)
    return b.named(minimum(most * view.lanes, size), "needed")


def _is_finite(point: Point, view: Product) -> Scalar:
    """The whole right factor, so that zeros times it are zeros."""
    b = point.b
    flaws = b.variable(constant(0, I32), "flaws", view.lanes)
    for _, row in point.each("step", view.depth, Span(ZERO, view.steps)):
        for here in row.along(view.columns[0], 0, view.width, view.lanes):
            is_flawed = here.mask & ~(abs(here.evaluate([view.right])[0]) < math.inf)
            flaws.set(select(is_flawed, 1, flaws.get()))
    return b.named(b.across_lanes("or", flaws.get()).eq(0), "is_finite")


class _Attention:
    def __init__(self, dispatch: CpuDispatch, attention: Attention) -> None:
        self.b, self.phases = dispatch.b, attention.phases
        pitches = _place_in_scratch(dispatch, attention)
        bodies = [_body_of(dispatch, phase, pitches) for phase in self.phases]
        views = [_product_of(bodies[n], self.phases[n].rows[-1], dispatch.machine) for n in (0, -1)]
        tiles, self.query_cycles = _tiles(dispatch, views)
        self.strip_rows = tiles[0].rows
        self.scores, self.mixing = (
            Strips(dispatch, view, tile, constant(tile.rows), view.steps, view.width)
            for view, tile in zip(views, tiles, strict=True)
        )
        self.between = [
            (body, loops.choose(dispatch, body, f"nest{n}-")) for n, body in enumerate(bodies[1:-1])
        ]
        self.query_cycles += sum(schedule.cycles for _, schedule in self.between)
        is_wide = estimate(views[0].width) >= _FEWEST_KEYS_TO_SKIP
        self.skips = views[1].right.type.is_float and dispatch.choices.uses("skip-masked", is_wide)

    def unit(self, head: Index, queries: Span) -> None:
        b, points = self.b, []
        for phase in self.phases:
            index = unravel(head, list(map(size_of, phase.rows[:-1])))
            points.append(Point(b).at(phase.rows[:-1], [b.named(i, "head") for i in index]))
        for strips, point in ((self.scores, points[0]), (self.mixing, points[-1])):
            strips.right.pack(point, _whole(strips.view))
        may_skip = _is_finite(points[-1], self.mixing.view) if self.skips else ~TRUE
        with b.loop("query", queries.start, queries.stop, self.strip_rows) as first:
            strip = Span(first, b.named(minimum(self.strip_rows, queries.stop - first), "queries"))
            inside = [point.at([_FIRST_QUERY], [first]) for point in points]
            self.score(inside[0], strip)
            middle = zip(self.phases[1:-1], inside[1:-1], self.between, strict=True)
            for phase, point, (body, schedule) in middle:
                for _, row in point.each("row", phase.rows[-1:], strip):
                    loops.emit_row(row, body, schedule, ZERO, size_of(schedule.vector_loop))
            self.mix(inside[-1], strip, may_skip)

    def score(self, point: Point, strip: Span) -> None:
        """The last keys are not multiplied, if a mask hides them from the whole strip."""
        view = self.scores.view
        block, matters = _whole(view), ~TRUE
        for store in view.body.stores:
            matters |= _when_sum_matters(store.value)
        if self.skips and matters is not TRUE:
            needed = _extent(point, view, strip, view.columns[0], matters)
            block = block._replace(columns=Span(ZERO, needed))
        self.scores.multiply(point, strip, block, ~TRUE)
        self.scores.finish(point, strip, _whole(view).columns)

    def mix(self, point: Point, strip: Span, may_skip: Scalar) -> None:
        """Nor are the last values, if all their weights are zero."""
        b, view = self.b, self.mixing.view
        block, depth = _whole(view), view.steps
        if self.skips:
            needed = _extent(point, view, strip, view.depth[0], view.left.ne(0))
            depth = b.named(select(may_skip, needed, depth), "depth")
        with b.loop("run", 0, maximum(depth, 1), RUN) as start:
            run = block._replace(steps=Span(start, minimum(RUN, depth - start)))
            self.mixing.multiply(point, strip, run, start > 0, skipped_steps=start)
        self.mixing.finish(point, strip, block.columns)


def _whole(view: Product) -> Block:
    return Block(Span(ZERO, view.width), Span(ZERO, ONE), Span(ZERO, view.steps))


def emit(dispatch: CpuDispatch, attention: Attention) -> None:
    """Heads are cut into parts only if they do not divide among the threads."""
    schedule, threads = _Attention(dispatch, attention), dispatch.machine.threads
    *heads, queries = map(size_of, attention.phases[0].rows)
    count = product(heads).known or product(x for x in heads if x.known is not None).known or 1
    parts = 1 if count >= 8 * threads or count % threads == 0 else -(-4 * threads // count)
    parts = min(parts, -(-estimate(queries) // 32))
    parts = dispatch.choices.pick("parts", parts, (1, 2, 4, 8))
    part = ceil_div(queries, parts * schedule.strip_rows) * schedule.strip_rows
    cycles = part * round(schedule.query_cycles)
    with dispatch.distribute([product(heads), constant(parts)], cycles) as (head, number):
        start = dispatch.b.named(number * part, "first_query")
        schedule.unit(head, Span(start, minimum(part, queries - start)))
