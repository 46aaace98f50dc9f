"""This module emits one unit of a Winograd convolution: some blocks of tiles, by some panels.

Transformed patches are kept if the unit has several panels, and transformed filters if it has
several blocks. Otherwise each block of channels overwrites the last, and so stays in the cache.
"""

from collections.abc import Iterator
from typing import NamedTuple

from refc.codegen.schedules.cpu.gemm.microkernel import Arguments
from refc.codegen.schedules.cpu.tasks import LINE_ELEMENTS, CpuDispatch
from refc.codegen.schedules.cpu.winograd.doubts import are_doubtful, are_short
from refc.codegen.schedules.cpu.winograd.filters import FilterReader
from refc.codegen.schedules.cpu.winograd.pixels import Pixels, Place
from refc.codegen.schedules.cpu.winograd.planning import Plan
from refc.codegen.schedules.cpu.winograd.transforms import TAPS
from refc.codegen.schedules.sizes import is_multiple, points_in, round_up, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS, F32
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    ZERO,
    Index,
    Scalar,
    as_scalar,
    ceil_div,
    constant,
    minimum,
    select,
)
from refc.dialects.scalar.indices import ravel, unravel


class _Matrices(NamedTuple):
    """A matrix for each point of a transform. They lie `step` apart in scratch memory."""

    start: Value
    step: Index


class Unit:
    """Emits a unit of work. The units form a grid of the shape `counts`."""

    def __init__(self, dispatch: CpuDispatch, plan: Plan) -> None:
        self.b, self.plan, self.transforms = dispatch.b, plan, plan.transforms
        self.conv = conv = plan.source.conv
        self.lanes, self.width = plan.tile.lanes, plan.tile.columns
        self.pixels = Pixels(dispatch, conv, plan.transforms, plan.block_channels)
        self.filters = FilterReader(dispatch, plan.source, self.width)
        self.prefetches = dispatch.choices.uses("prefetch")

        self.block_tiles, self.unit_blocks, self.unit_panels = _division(plan, dispatch.threads)
        self.blocks = ceil_div(self.pixels.tiles, self.block_tiles)
        self.panels = ceil_div(size_of(conv.filter), self.width)
        units = ceil_div(self.blocks, self.unit_blocks), ceil_div(self.panels, self.unit_panels)
        self.counts = [*map(size_of, conv.groups), *units]
        self.cycles = (
            self.block_tiles * self.unit_blocks * self.unit_panels * round(plan.tile_cycles)
        )
        self.channel_blocks = ceil_div(size_of(conv.channel), plan.block_channels)
        self.depth_blocks = points_in(conv.planes) * self.channel_blocks

        def matrices(name: str, slots: Index, size: Index | int) -> _Matrices:
            # An odd number of cache lines spreads the matrices over the cache's sets.
            step = round_up(as_scalar(size), 2 * LINE_ELEMENTS) + LINE_ELEMENTS
            return _Matrices(dispatch.scratch(F32, slots * step * points, name), step)

        rows, points = plan.tile.rows, self.transforms.points
        patch_slots = select(self.unit_panels > 1, self.depth_blocks, 1)
        filter_slots = select(self.unit_blocks > 1, self.depth_blocks * self.unit_panels, 1)
        self.v = matrices("patches", patch_slots, self.block_tiles * plan.block_channels)
        self.u = matrices("filters", filter_slots, plan.block_channels * self.width)
        self.m = matrices("products", ONE, round_up(self.block_tiles, rows) * self.width)
        self.results = dispatch.scratch(F32, (points + rows) * self.width, "results")

    def emit(self, index: list[Index]) -> None:
        b = self.b
        *group, row, column = index
        point = Point(b).at(self.conv.groups, group)
        blocks = self._span("block", row, self.unit_blocks, self.blocks)
        panels = self._span("panel", column, self.unit_panels, self.panels)
        has_short_weights = self._has_short_weights(point)
        with b.loop("block", 0, blocks.size) as block, b.loop("panel", 0, panels.size) as panel:
            tiles = self._span("tile", blocks.start + block, self.block_tiles, self.pixels.tiles)
            filters = self._filter_span(panels.start + panel)
            with b.loop("depth", 0, self.depth_blocks) as depth:
                here, channels = self._channels(point, depth)
                number = panel * self.depth_blocks + depth
                v = self._slot(self.v, select(self.unit_panels > 1, depth, 0))
                u = self._slot(self.u, select(self.unit_blocks > 1, number, 0))
                with b.when(panel.eq(0)):
                    self._transform_patches(here, tiles, channels, v)
                with b.when(block.eq(0)):
                    self._transform_filters(here, channels, filters, u)
                with b.loop("point", 0, self.transforms.points) as n:
                    if self.prefetches:
                        with b.when(block.eq(0) & (number + 1 < panels.size * self.depth_blocks)):
                            self._prefetch(point, panels.start, number + 1, n)
                    left, right, sums = (b.offset(x.start, n * x.step) for x in (v, u, self.m))
                    self._multiply(
                        left, right, self.width, sums, tiles.size, channels.size, depth > 0
                    )
            with b.loop("tile", 0, tiles.size) as n:
                place = self.pixels.place(tiles.start + n)
                self._finish(point, place, n, filters, has_short_weights)

    # Positions

    def _span(self, name: str, number: Index, step: Index | int, size: Index) -> Span:
        """Returns part `number` of a loop of `size` that is cut into parts of `step`."""
        if (size <= step).known:
            return Span(ZERO, size)
        start = self.b.named(number * step, f"first_{name}")
        count = as_scalar(step) if is_multiple(size, step) else minimum(step, size - start)
        return Span(start, self.b.named(count, f"{name}s"))

    def _filter_span(self, panel: Index) -> Span:
        return self._span("filter", panel, self.width, size_of(self.conv.filter))

    def _channels(self, point: Point, depth: Index) -> tuple[Point, Span]:
        """Returns the point at the plane of a block of the depth, and that block's channels."""
        conv = self.conv
        *plane, block = unravel(depth, [*map(size_of, conv.planes), self.channel_blocks])
        channels = self._span("channel", block, self.plan.block_channels, size_of(conv.channel))
        return point.at(conv.planes, plane), channels

    def _chunks(self, channels: Span) -> Iterator[tuple[Index, Span]]:
        """Opens a loop over the channels, as many at a time as the filters' reader takes."""
        with self.b.loop("chunk", 0, channels.size, self.lanes) as first:
            is_whole = is_multiple(size_of(self.conv.channel), self.lanes)
            size = constant(self.lanes) if is_whole else minimum(self.lanes, channels.size - first)
            yield first, Span(channels.start + first, size)

    def _slot(self, matrices: _Matrices, number: Index) -> _Matrices:
        start = self.b.offset(matrices.start, number * matrices.step * self.transforms.points)
        return _Matrices(start, matrices.step)

    # The transforms, and the products between them

    def _transform_patches(self, point: Point, tiles: Span, channels: Span, v: _Matrices) -> None:
        b, pixels = self.b, self.pixels
        with b.loop("tile", 0, tiles.size) as n:
            pixels.read(point, pixels.place(tiles.start + n), channels)
            target = b.offset(v.start, n * pixels.stride)
            self.transforms.of_patch(b, pixels.patch, pixels.stride, target, v.step, channels.size)

    def _transform_filters(self, point: Point, channels: Span, filters: Span, u: _Matrices) -> None:
        b, width = self.b, self.width
        for first, chunk in self._chunks(channels):
            weights = self.filters.read(point, chunk, filters)
            with b.loop("channel", 0, chunk.size) as c:
                source = b.offset(weights, c * (self.transforms.taps * width))
                target = b.offset(u.start, (first + c) * width)
                self.transforms.of_filters(b, source, width, target, u.step, width)

    def _prefetch(self, point: Point, first_panel: Index, number: Index, part: Index) -> None:
        """Prefetches a part of the weights that the unit will transform in its turn `number`."""
        here, channels = self._channels(point, number % self.depth_blocks)
        filters = self._filter_span(first_panel + number // self.depth_blocks)
        self.filters.prefetch(here, channels, filters, part, constant(self.transforms.points))

    def _multiply(
        self,
        left: Value,
        right: Value,
        step: int,
        sums: Value,
        rows: Index,
        depth: Index,
        adds: Scalar,
    ) -> None:
        """Multiplies rows of channels by a panel whose channels lie `step` apart."""
        b, tile, stride = self.b, self.plan.tile, constant(self.pixels.stride)
        with b.loop("strip", 0, rows, tile.rows) as first:
            a, c = b.offset(left, first * stride), b.offset(sums, first * self.width)
            operands = a, stride, ONE, right, constant(step), c, constant(self.width)
            idle = b.offset(right, 0, ELEMENTS["ui8"]), ZERO, ZERO, depth
            tile.multiply(b, Arguments(*operands, depth, rows - first, adds, *idle))

    # The results

    def _finish(
        self, point: Point, place: Place, row: Index, filters: Span, has_short_weights: Scalar
    ) -> None:
        """Makes a tile's results from one row of the products, and runs the epilogue on them."""
        b, width = self.b, self.width
        products = b.offset(self.m.start, row * width)
        self.transforms.of_products(b, products, self.m.step, self.results, width, filters.size)
        is_exact = b.variable(FALSE, "is_exact")
        with b.when(has_short_weights):
            is_exact.set(self._has_short_pixels(point, place))
        rows, pixels = [ONE, *place.counts][-2:]
        strides, counts = (self.transforms.span * width, width), (rows, pixels, filters.size)
        with b.when(are_doubtful(b, self.lanes, self.results, strides, counts, is_exact.get())):
            self._sum_directly(point, place, filters)
        self.pixels.write(point, place, filters, self.results, width)

    def _has_short_weights(self, point: Point) -> Scalar:
        """Tests a sample of the weights. If that misleads, the direct sum only costs time."""
        here, channels = self._channels(point, ZERO)
        chunk, filters = Span(ZERO, minimum(channels.size, self.lanes)), self._filter_span(ZERO)
        weights, rows = self.filters.read(here, chunk, filters), chunk.size * self.transforms.taps
        return are_short(self.b, self.lanes, weights, self.width, rows, filters.size)

    def _has_short_pixels(self, point: Point, place: Place) -> Scalar:
        (here, channels), pixels = self._channels(point, ZERO), self.pixels
        pixels.read(here, place, channels)
        rows = constant(self.transforms.points)
        return are_short(self.b, self.lanes, pixels.patch, pixels.stride, rows, channels.size)

    def _sum_directly(self, point: Point, place: Place, filters: Span) -> None:
        """Sums a tile's results tap by tap. Each lies where its window starts in a patch."""
        b, transforms, axes = self.b, self.transforms, len(self.conv.axes)
        spans, step = [transforms.span] * axes, transforms.taps * self.width
        rows = ravel([count - 1 for count in place.counts], spans) + 1
        with b.loop("depth", 0, self.depth_blocks) as depth:
            here, channels = self._channels(point, depth)
            self.pixels.read(here, place, channels)
            for first, chunk in self._chunks(channels):
                weights = self.filters.read(here, chunk, filters)
                with b.loop("tap", 0, transforms.taps) as tap:
                    pixel = ravel(unravel(tap, [constant(TAPS)] * axes), spans)
                    left = b.offset(self.pixels.patch, pixel * self.pixels.stride + first)
                    right, adds = b.offset(weights, tap * self.width), depth + first + tap > 0
                    self._multiply(left, right, step, self.results, rows, chunk.size, adds)


def _division(plan: Plan, threads: Index) -> list[Index]:
    """Returns the fields of the division that suits the threads that run the kernel."""
    (_, finest), *others = sorted(plan.divisions.items(), reverse=True)
    fields = list(map(constant, finest))
    for most, division in others:
        fields = [select(threads <= most, *pair) for pair in zip(division, fields, strict=True)]
    return fields
