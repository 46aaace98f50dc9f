"""This module emits the loop around the microkernel, and the epilogue that follows it.

A strip is MR rows of the left factor. It stays in the L1 cache while it is multiplied by each
panel of a block in turn. The sums go to scratch memory, from which the epilogue makes the results.
"""

from dataclasses import replace

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.body import Element
from refc.codegen.schedules.cpu.gemm.microkernel import Arguments, Tile
from refc.codegen.schedules.cpu.gemm.packing import (
    Block,
    Footprint,
    RightFactor,
    along_columns,
    corner,
)
from refc.codegen.schedules.cpu.gemm.views import Gemm
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.sizes import round_up
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS
from refc.dialects.kernel import pointee
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Scalar,
    ceil_div,
    constant,
    maximum,
    minimum,
)

_BYTE = ELEMENTS["ui8"]


class Prefetcher:
    """Spreads the prefetching of the next block over the microkernel's `calls` for this one.

    Each call runs for `depth` steps, and issues `rate` prefetches in each.
    """

    def __init__(
        self, b: KernelBuilder, footprint: Footprint, calls: Index, depth: Index, rate: int
    ) -> None:
        start, runs, length, stride = footprint
        self.b, self.rate, item = b, rate, pointee(start).bytes
        self.start, self.run_bytes = b.offset(start, 0, _BYTE), stride * item
        calls, count = maximum(calls, 1), maximum(runs, 1)
        # A call takes several of the footprint's runs, or a piece of one.
        self.runs = b.named(ceil_div(count, calls), "runs")
        self.pieces = b.named(maximum(calls // count, 1), "pieces")
        self.last = count - self.runs
        self.piece_bytes = b.named(ceil_div(length * item, self.pieces), "piece")
        self.run_steps = b.named(maximum(depth // self.runs, 1), "run_steps")

    def arguments(self, call: Index) -> tuple[Value, Index, Index, Index]:
        """Returns the last four of the microkernel's `Arguments`, for the call of this number."""
        run, piece = minimum(call // self.pieces * self.runs, self.last), call % self.pieces
        start = self.b.offset(self.start, run * self.run_bytes + piece * self.piece_bytes)
        # A run need not start where a cache line does, so it may reach into one more.
        step = (self.piece_bytes + CACHE_LINE) // maximum(self.run_steps * self.rate - 1, 1)
        return start, minimum(step, CACHE_LINE), self.run_bytes, self.run_steps


class Macrokernel:
    """Multiplies strips by blocks of up to `depth` by `columns`, and keeps `rows` rows of sums."""

    def __init__(
        self,
        dispatch: CpuDispatch,
        gemm: Gemm,
        tile: Tile,
        rows: Index,
        depth: Index,
        columns: Index,
    ) -> None:
        self.b, self.gemm, self.tile = dispatch.b, gemm, tile
        self.right = RightFactor(dispatch, gemm, tile, depth, columns)
        # Each row has a spare vector, for unmasked stores and to spread rows over the cache's sets.
        self.strip_stride = round_up(depth, tile.lanes) + tile.lanes
        self.sums_stride = round_up(columns, tile.columns) + tile.lanes
        self.sums = dispatch.scratch(tile.element, rows * self.sums_stride, "sums")
        if not gemm.left_strides:
            self.strip = dispatch.scratch(tile.element, tile.rows * self.strip_stride, "strip")

    def multiply(
        self,
        point: Point,
        strip: Span,
        block: Block,
        adds: Scalar,
        sums_row: Index = ZERO,
        packed_step: Index = ZERO,
        prefetcher: Prefetcher | None = None,
        strip_number: Index = ZERO,
    ) -> None:
        """Sets the sums from `sums_row` on to the strip times the block, or `adds` to them."""
        b, tile = self.b, replace(self.tile, prefetches=prefetcher.rate if prefetcher else 0)
        left, panels = self._left(point, strip, block), ceil_div(block.columns.size, tile.columns)
        with b.loop("panel", 0, panels) as n:
            panel = self.right.panel(point, block, n, packed_step)
            if prefetcher:
                ahead = prefetcher.arguments(strip_number * panels + n)
            else:
                ahead = b.offset(panel, 0, _BYTE), ZERO, ZERO, maximum(block.depth, 1)
            sums = b.offset(self.sums, sums_row * self.sums_stride + n * tile.columns)
            operands = *left, panel, self.right.step_stride, sums, self.sums_stride
            tile.multiply(b, Arguments(*operands, block.depth, strip.size, adds, *ahead))

    def _left(self, point: Point, strip: Span, block: Block) -> tuple[Value, Index, Index]:
        """Returns the strip's start and its two strides. It packs the strip first, if it must."""
        gemm, lanes, steps = self.gemm, self.tile.lanes, block.steps
        if gemm.left_strides:
            assert isinstance(gemm.left, Element)
            by_row, by_step = map(constant, gemm.left_strides)
            return corner(point, gemm, block, gemm.left, gemm.rows, strip.start), by_row, by_step
        for row, outer in point.each("row", gemm.rows, strip):
            for tap, inner in outer.each("tap", gemm.depth[:-1], block.taps):
                for here in inner.along(gemm.depth[-1], steps.start, steps.stop, lanes, "step"):
                    at = row * self.strip_stride + tap * steps.size + here.first - steps.start
                    self.b.store(self.strip, at, here.evaluate([gemm.left])[0], lanes)
        return self.strip, self.strip_stride, ONE

    def epilogue(self, point: Point, strip: Span, columns: Span, sums_row: Index = ZERO) -> None:
        """Adds the initial values to a strip's finished sums, and runs the body's stores."""
        gemm = self.gemm
        for row, outer in point.each("row", gemm.rows, strip):
            for position, here in along_columns(outer, gemm, columns):
                at = (sums_row + row) * self.sums_stride + position
                total = self.b.load(self.sums, at, gemm.lanes)
                [initial] = here.evaluate(gemm.body.initial)
                if initial is not constant(0, total.type):
                    total = initial + total
                here.at(accumulators([total.type]), [total]).store(gemm.body.stores)
