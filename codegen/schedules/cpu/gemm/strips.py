"""This module brings a strip of a GEMM's left factor to the microkernel, in place where it can.

A matrix is read in place, from its corner and its two strides. A convolution's image is read in
place too, through an indirection table: it holds the address at which each row of the strip finds
its steps for each tap. A tap that falls in the padding gets the address of a row of padding:

    table[tap][row] = &image[y + dy, x + dx, 0] if that is in the image, else &padding[0]

Any other formula is evaluated into scratch memory, so a strip is all the im2col that ever exists.
"""

from collections.abc import Iterator, Sequence

from refc.codegen.builder import lane_numbers
from refc.codegen.schedules.body import Element
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.gemm.packing import Block, corner
from refc.codegen.schedules.cpu.gemm.views import Gemm, Runs
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import points_in, round_up, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX
from refc.dialects.scalar.expression import ONE, TRUE, ZERO, Index, constant, minimum, select

# The microkernel takes a strip as its start or its table, and the strides of its rows and steps.
Strip = tuple[Value, Index, Index]


class LeftFactor:
    """The left factor's strips, for blocks of up to `max_depth`."""

    def __init__(self, dispatch: CpuDispatch, gemm: Gemm, tile: Tile, max_depth: Index) -> None:
        self.b, self.gemm = dispatch.b, gemm
        if runs := gemm.left_runs:
            self.table_lanes = 1 << (tile.rows - 1).bit_length()
            entries = minimum(gemm.taps, max_depth) * self.table_lanes
            self.table = dispatch.scratch(INDEX, entries, "table")
            if runs.is_inside is not TRUE:
                self.padding = _padding(dispatch, gemm, runs, minimum(gemm.steps, max_depth))
        elif not gemm.left_strides:
            # A spare vector takes unmasked stores, and spreads the rows over the cache's sets.
            self.stride = round_up(max_depth, tile.lanes) + tile.lanes
            self.packed = dispatch.scratch(tile.element, tile.rows * self.stride, "strip")

    def strip(self, point: Point, rows: Span, block: Block) -> Strip:
        gemm = self.gemm
        if gemm.left_strides:
            assert isinstance(gemm.left, Element)
            by_row, by_step = map(constant, gemm.left_strides)
            return corner(point, gemm, block, gemm.left, gemm.rows, rows.start), by_row, by_step
        if gemm.left_runs:
            return self._tabulate(point, rows, block, gemm.left_runs)
        return self._pack(point, rows, block)

    def _tabulate(self, point: Point, rows: Span, block: Block, runs: Runs) -> Strip:
        """Fills the table, with a lane for each row. Rows past the edge repeat the last one."""
        b, gemm, lanes, element = self.b, self.gemm, self.table_lanes, runs.element
        positions = b.named(minimum(rows.start + lane_numbers(lanes), rows.stop - 1), "rows")
        start = Point(b, point.bound, lanes).at_position(gemm.rows, positions)
        start = start.at(gemm.depth[-1:], [block.steps.start])
        for tap, here in _each_tap(start, gemm.depth[:-1], block.taps):
            offset, is_inside = here.evaluate([element.address, runs.is_inside])
            address = b.address_of(element.pointer) + offset * element.type.bytes
            if runs.is_inside is not TRUE:
                address = select(is_inside, address, b.address_of(self.padding))
            b.store(self.table, tap * lanes, address, lanes)
        return self.table, constant(lanes), constant(runs.stride)

    def _pack(self, point: Point, rows: Span, block: Block) -> Strip:
        gemm, lanes, steps = self.gemm, self.gemm.lanes, block.steps
        for row, outer in point.each("row", gemm.rows, rows):
            for tap, inner in outer.each("tap", gemm.depth[:-1], block.taps):
                for here in inner.along(gemm.depth[-1], steps.start, steps.stop, lanes, "step"):
                    at = row * self.stride + tap * steps.size + here.first - steps.start
                    self.b.store(self.packed, at, here.evaluate([gemm.left])[0], lanes)
        return self.packed, self.stride, ONE


def _each_tap(point: Point, loops: Sequence[Index], taps: Span) -> Iterator[tuple[Index, Point]]:
    """Opens a loop over a span of taps. All taps get a nest, which needs no divisions."""
    if len(loops) < 2 or taps.size is not points_in(loops):
        yield from point.each("tap", loops, taps)
        return
    for n, outer in point.each("tap", loops[:1], Span(ZERO, size_of(loops[0]))):
        for m, here in _each_tap(outer, loops[1:], Span(ZERO, points_in(loops[1:]))):
            yield n * points_in(loops[1:]) + m, here


def _padding(dispatch: CpuDispatch, gemm: Gemm, runs: Runs, steps: Index) -> Value:
    """Returns a run of so many steps of padding, which lie as far apart as the image's do."""
    b, lanes = dispatch.b, gemm.lanes
    length = (steps - 1) * runs.stride + 1
    padding = dispatch.scratch(runs.fill.type, length + max(lanes, runs.stride), "padding")
    with b.loop("step", 0, length, max(lanes, runs.stride)) as at:
        b.store(padding, at, runs.fill, lanes)
    return padding
