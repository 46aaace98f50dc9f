"""The right factor of a product, as panels: each is one tile wide, and lies step after step.

Packing evaluates the factor, so padding, transposes and windows cost no extra pass.
"""

from collections.abc import Iterator
from typing import NamedTuple

from refc.codegen.schedules.body import Element, elements_in, joint_stride, stride
from refc.codegen.schedules.cpu.microkernel import Tile, transpose_square
from refc.codegen.schedules.cpu.products import Product
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import ZERO, Index, ceil_div, constant, minimum
from refc.dialects.scalar.indices import unravel


class Block(NamedTuple):
    """A part of the right factor. If it has several taps, it has all the steps of each."""

    columns: Span
    taps: Span
    steps: Span

    @property
    def depth(self) -> Index:
        return self.taps.size * self.steps.size


class Runs(NamedTuple):
    """Where a block lies in memory, in elements."""

    start: Value
    number: Index
    length: Index
    stride: Index


def along_columns(point: Point, view: Product, columns: Span) -> Iterator[tuple[Index, Point]]:
    """Opens loops over vectors of columns. Gives each with its position in the span."""
    *lines, column = view.columns
    if not lines:
        for here in point.along(column, columns.start, columns.stop, view.lanes):
            yield here.first - columns.start, here
        return
    length = size_of(column)
    for n, line in point.each("line", lines, Span(*(x // length for x in columns))):
        for here in line.along(column, 0, length, view.lanes):
            yield n * length + here.first, here


class RightFactor:
    def __init__(
        self,
        dispatch: CpuDispatch,
        view: Product,
        tile: Tile,
        most_depth: Index,
        most_columns: Index,
    ) -> None:
        self.b, self.view, self.tile = dispatch.b, view, tile
        self.own_stride = view.right_stride(tile)
        self.is_packed = view.weights is None and not self.own_stride
        if not self.is_packed:
            return
        count, lanes = ceil_div(most_columns, tile.columns), tile.lanes
        self.panel_size = (most_depth + (lanes if view.is_turned else 1)) * tile.columns
        self.panels = dispatch.scratch(tile.element, count * self.panel_size, "panels")
        if view.is_turned:
            self.square = dispatch.scratch(tile.element, lanes**2, "square")
        if len(view.columns) > 1:
            self.lines = dispatch.scratch(tile.element, count * tile.columns + lanes, "lines")

    def panel(
        self, point: Point, block: Block, number: Index, skipped_steps: Index = ZERO
    ) -> Value:
        view, width = self.view, self.tile.columns
        if self.own_stride:
            assert isinstance(view.right, Element)
            return self.b.offset(self._corner(point, block, view.right), number * width)
        if view.weights is None:
            return self.b.offset(self.panels, number * self.panel_size + skipped_steps * width)
        tap = (block.columns.start // width + number) * view.taps + block.taps.start
        step = tap * view.steps + block.steps.start
        return self.b.offset(view.weights.pointer, step * width)

    def pack(self, point: Point, block: Block) -> None:
        view = self.view
        if not self.is_packed:
            return
        for tap, outer in point.each("tap", view.depth[:-1], block.taps):
            if view.is_turned:
                self._turn(outer, block, tap * block.steps.size)
                continue
            for step, here in outer.each("step", view.depth[-1:], block.steps):
                copy = self._copy_lines if len(view.columns) > 1 else self._copy_row
                copy(here, block.columns, (tap * block.steps.size + step) * self.tile.columns)

    def _copy_row(self, point: Point, columns: Span, at: Index) -> None:
        b, view, width = self.b, self.view, self.tile.columns

        def copy(panel: Index, count: Index | None) -> None:
            source = point.vector_at(view.columns[0], columns.start + panel * width, width, count)
            [value] = source.evaluate([view.right])
            b.store(self.panels, panel * self.panel_size + at, value, width)

        with b.loop("panel", 0, columns.size // width) as panel:
            copy(panel, None)
        if (view.width % width).known != 0:
            with b.when(columns.size % width > 0):
                copy(columns.size // width, columns.size % width)

    def _copy_lines(self, point: Point, columns: Span, at: Index) -> None:
        """Lines do not end where panels do, so they are first laid end to end."""
        b, lanes, width = self.b, self.tile.lanes, self.tile.columns
        for position, here in along_columns(point, self.view, columns):
            b.store(self.lines, position, here.evaluate([self.view.right])[0], lanes)
        with b.loop("panel", 0, ceil_div(columns.size, width)) as panel:
            # Stale bytes past the last line could be subnormal, and so slow to multiply.
            is_set = point.first_lanes(width, minimum(columns.size - panel * width, width))
            value = b.load(self.lines, panel * width, width, is_set)
            b.store(self.panels, panel * self.panel_size + at, value, width)

    def _turn(self, point: Point, block: Block, first_step: Index) -> None:
        """Packs a square at a time. One that passes the last step spills into what comes next."""
        b, view, lanes, width = self.b, self.view, self.tile.lanes, self.tile.columns
        columns, steps = block.columns, block.steps
        with b.loop("first", 0, ceil_div(columns.size, width) * width, lanes) as first:
            start = first // width * self.panel_size + first % width + first_step * width
            for here in point.along(view.depth[-1], steps.start, steps.stop, lanes, "step"):
                with b.loop("line", 0, lanes) as line:
                    column = columns.start + minimum(first + line, columns.size - 1)
                    source = here.at(view.columns, [b.named(column, "column")])
                    b.store(self.square, line * lanes, source.evaluate([view.right])[0], lanes)
                target = b.offset(self.panels, start + (here.first - steps.start) * width)
                transpose_square(b, lanes, self.square, target, width)

    def _corner(self, point: Point, block: Block, element: Element) -> Value:
        view = self.view
        taps = unravel(block.taps.start, list(map(size_of, view.depth[:-1])))
        corner = point.at(
            view.depth + view.columns, [*taps, block.steps.start, block.columns.start]
        )
        return self.b.offset(element.pointer, corner.evaluate([element.address])[0])

    def source(self, point: Point, block: Block) -> Runs | None:
        """What packing the block will read, if that has plain strides."""
        view, width = self.view, self.tile.columns
        if view.weights is not None:
            panels, apart = ceil_div(block.columns.size, width), view.taps * view.steps * width
            return Runs(self.panel(point, block, ZERO), panels, block.depth * width, apart)
        for element in elements_in(view.right) if len(view.columns) == 1 else ():
            across = stride(element.address, view.columns[0])
            along = joint_stride(element.address, view.depth)
            if not (across and along and 1 in (across, along)) or elements_in(element.address):
                continue
            start = self._corner(point, block, element)
            sizes = block.depth, block.columns.size
            return Runs(start, *(sizes if across == 1 else sizes[::-1]), constant(across * along))
        return None
