"""This module emits one unit of a Winograd convolution: some blocks of tiles, by some panels.

Transformed patches are kept if the unit has several panels, and transformed filters if it has
several blocks. Otherwise each turn's channels overwrite the last, and so stay in the cache.
"""

from typing import NamedTuple

from refc.codegen.schedules.cpu.tasks import LINE_ELEMENTS, CpuDispatch
from refc.codegen.schedules.cpu.winograd.factors import Factors, Panel
from refc.codegen.schedules.cpu.winograd.few_tiles import Strip, is_narrow
from refc.codegen.schedules.cpu.winograd.filters import Prefetcher
from refc.codegen.schedules.cpu.winograd.planning import Plan
from refc.codegen.schedules.cpu.winograd.results import Results
from refc.codegen.schedules.sizes import round_up, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Scalar,
    ceil_div,
    constant,
    minimum,
    select,
)


class _Matrices(NamedTuple):
    """A matrix for each point of a transform. They lie `step` apart in scratch memory."""

    start: Value
    step: Index


class _Turn(NamedTuple):
    """One product of a block of transformed patches, by a block of channels of one panel."""

    point: Point
    channels: Span
    filters: Span
    tiles: Span
    v: _Matrices
    adds: Scalar
    ahead: Prefetcher


class Unit:
    """Emits a unit of work, which takes about `cycles`. The units form a grid of shape `counts`."""

    def __init__(self, dispatch: CpuDispatch, plan: Plan) -> None:
        self.dispatch, self.b, self.transforms = dispatch, dispatch.b, plan.transforms
        self.factors = factors = Factors(dispatch, plan)
        self.is_narrow, self.prefetches = is_narrow(plan.tile), dispatch.choices.uses("prefetch")

        self.division = tiles, blocks, panels = _division(plan, dispatch.threads)
        self.blocks = ceil_div(factors.pixels.tiles, tiles)
        self.panels = ceil_div(size_of(factors.conv.filter), factors.width)
        groups = map(size_of, factors.conv.groups)
        self.counts = [*groups, ceil_div(self.blocks, blocks), ceil_div(self.panels, panels)]
        self.cycles = tiles * blocks * panels * round(plan.tile_cycles)

        self.keeps_patches, self.keeps_filters = panels > 1, blocks > 1
        rows, slots = round_up(tiles, plan.tile.rows), select(self.keeps_patches, factors.turns, 1)
        self.v = self._matrices("patches", slots, rows * factors.stride)
        self.m = self._matrices("products", ONE, rows * factors.width)
        if not self.is_narrow:
            slots = select(self.keeps_filters, factors.turns * panels, 1)
            self.u = self._matrices("filters", slots, constant(factors.stride * factors.width))

    def _matrices(self, name: str, slots: Index, size: Index) -> _Matrices:
        # An odd number of cache lines spreads the matrices over the cache's sets.
        step = round_up(size, 2 * LINE_ELEMENTS) + LINE_ELEMENTS
        start = self.dispatch.scratch(F32, slots * step * self.transforms.points, name)
        return _Matrices(start, step)

    def _slot(self, matrices: _Matrices, number: Index) -> _Matrices:
        start = self.b.offset(matrices.start, number * matrices.step * self.transforms.points)
        return _Matrices(start, matrices.step)

    def emit(self, index: list[Index]) -> None:
        b, factors, (*group, row, column) = self.b, self.factors, index
        block_tiles, unit_blocks, unit_panels = self.division
        point = Point(b).at(factors.conv.groups, group)
        blocks = factors.part("block", row, unit_blocks, self.blocks)
        panels = factors.part("panel", column, unit_panels, self.panels)
        results = Results(self.dispatch, factors, point)
        with b.loop("block", 0, blocks.size) as block, b.loop("panel", 0, panels.size) as panel:
            tiles = factors.part("tile", blocks.start + block, block_tiles, factors.pixels.tiles)
            filters = factors.filters_of(panels.start + panel)
            with b.loop("turn", 0, factors.turns) as n:
                number = panel * factors.turns + n
                v = self._slot(self.v, select(self.keeps_patches, n, 0))
                ahead = self._prefetcher(point, panels, number + 1)
                turn = _Turn(*factors.channels_of(point, n), filters, tiles, v, n > 0, ahead)
                with b.when(panel.eq(0)):
                    self._transform_patches(turn)
                if self.is_narrow:
                    self._multiply_few_tiles(turn)
                else:
                    u = self._slot(self.u, select(self.keeps_filters, number, 0))
                    with b.when(block.eq(0)):
                        self._transform_filters(turn, u)
                    self._multiply_points(turn, u, prefetches=block.eq(0))
            with b.loop("tile", 0, tiles.size) as n:
                products = b.offset(self.m.start, n * factors.width)
                results.finish(factors.pixels.place(tiles, n), filters, products, self.m.step)

    def _prefetcher(self, point: Point, panels: Span, number: Index) -> Prefetcher:
        """Returns a prefetcher for the weights of the unit's turn with this number, or its last."""
        if not self.prefetches:
            return Prefetcher(ZERO, lambda line: None)
        factors, turns = self.factors, self.factors.turns
        number = self.b.named(minimum(number, panels.size * turns - 1), "following")
        filters = factors.filters_of(panels.start + number // turns)
        return factors.filters.prefetcher(*factors.channels_of(point, number % turns), filters)

    def _transform_patches(self, turn: _Turn) -> None:
        b, pixels, rows, tiles = self.b, self.factors.pixels, self.factors.tile.rows, turn.tiles
        # A narrow strip is always whole, so the last tile fills it up.
        with b.loop("tile", 0, round_up(tiles.size, rows) if self.is_narrow else tiles.size) as n:
            pixels.read(turn.point, pixels.place(tiles, minimum(n, tiles.size - 1)), turn.channels)
            row, step = n, turn.v.step
            if self.is_narrow:  # Each strip then has all of its points together.
                row = n // rows * self.transforms.points * rows + n % rows
                step = constant(rows * pixels.stride)
            v = b.offset(turn.v.start, row * pixels.stride)
            self.transforms.of_patch(b, pixels.patch, pixels.stride, v, step, turn.channels.size)

    def _transform_filters(self, turn: _Turn, u: _Matrices) -> None:
        b, width = self.b, self.factors.width
        for first, chunk in self.factors.chunks(turn.channels):
            weights = self.factors.filters.read(turn.point, chunk, turn.filters)
            with b.loop("channel", 0, chunk.size) as c:
                source = b.offset(weights, c * (self.transforms.taps * width))
                target = b.offset(u.start, (first + c) * width)
                self.transforms.of_filters(b, source, width, target, u.step, width)

    def _multiply_points(self, turn: _Turn, u: _Matrices, prefetches: Scalar) -> None:
        b, points = self.b, self.transforms.points
        share = ceil_div(turn.ahead.lines, points)
        with b.loop("point", 0, points) as n:
            with b.when(prefetches), b.loop("line", 0, share) as line:
                turn.ahead.prefetch(n * share + line)
            left, right, sums = (b.offset(x.start, n * x.step) for x in (turn.v, u, self.m))
            panel = Panel(right, self.factors.width, turn.channels.size)
            self.factors.multiply(left, turn.tiles.size, panel, sums, turn.adds)

    def _multiply_few_tiles(self, turn: _Turn) -> None:
        b, factors, rows = self.b, self.factors, self.factors.tile.rows
        weights = factors.filters.read(turn.point, turn.channels, turn.filters)
        with b.loop("strip", 0, turn.tiles.size, rows) as first:
            v = b.offset(turn.v.start, first * (self.transforms.points * factors.stride))
            m = b.offset(self.m.start, first * factors.width)
            strip = Strip(self.transforms, rows, v, factors.stride, m, self.m.step)
            strip.multiply(b, weights, turn.channels.size, turn.adds, turn.ahead.prefetch)


def _division(plan: Plan, threads: Index) -> list[Index]:
    """Returns the fields of the division that suits the threads that run the kernel."""
    (_, finest), *others = sorted(plan.divisions.items(), reverse=True)
    fields = list(map(constant, finest))
    for most, division in others:
        fields = [select(threads <= most, *pair) for pair in zip(division, fields, strict=True)]
    return fields
