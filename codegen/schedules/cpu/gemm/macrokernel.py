"""This module emits the loop around the microkernel, and the epilogue that follows it.

A strip is MR rows of the left factor. It stays in the L1 cache while it is multiplied by each
panel of a block in turn. The sums go to scratch memory, from which the epilogue makes the results.
It follows each tile at once, so that its loads and stores overlap the next tile's arithmetic.
"""

from dataclasses import replace

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.body import elements_in, stride
from refc.codegen.schedules.cpu.gemm.microkernel import Arguments, Tile
from refc.codegen.schedules.cpu.gemm.packing import (
    Block,
    Footprint,
    RightFactor,
    along_columns,
)
from refc.codegen.schedules.cpu.gemm.strips import LeftFactor
from refc.codegen.schedules.cpu.gemm.views import Gemm
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.sizes import is_multiple, round_up
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS
from refc.dialects.kernel import pointee
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    TRUE,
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
        start, runs, length, stride, has_short_runs = footprint
        self.b, self.rate, item = b, rate, pointee(start).bytes
        self.start, self.run_bytes = b.offset(start, 0, _BYTE), stride * item
        calls, count = maximum(calls, 1), maximum(runs, 1)
        # A call takes several of the footprint's runs, or a piece of one.
        self.runs = b.named(ceil_div(count, calls), "runs") if has_short_runs else ONE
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
        next_run = ZERO if self.runs is ONE else self.run_bytes
        return start, minimum(step, CACHE_LINE), next_run, self.run_steps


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
        self.left = LeftFactor(dispatch, gemm, tile, depth)
        # Each row has a spare vector, for unmasked loads and to spread rows over the cache's sets.
        self.sums_stride = round_up(columns, tile.columns) + tile.lanes
        self.sums = dispatch.scratch(tile.element, rows * self.sums_stride, "sums")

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
        finishes: Scalar = FALSE,
    ) -> None:
        """Sets the sums from `sums_row` on to the strip times the block, or `adds` to them.

        If that `finishes` them, it runs the epilogue too.
        """
        b, gemm, columns = self.b, self.gemm, block.columns
        tile = replace(self.tile, prefetches=prefetcher.rate if prefetcher else 0)
        left, panels = self.left.strip(point, strip, block), ceil_div(columns.size, tile.columns)
        depth, taps = block.depth, (ONE, ZERO)
        if gemm.left_runs:
            depth, taps = block.steps.size, (block.taps.size, self.right.tap_stride(block))
        by_tile = finishes is not FALSE and not gemm.has_lines
        with b.loop("panel", 0, panels) as n:
            panel, first = self.right.panel(point, block, n, packed_step), n * tile.columns
            if prefetcher:
                ahead = prefetcher.arguments(strip_number * panels + n)
            else:
                ahead = b.offset(panel, 0, _BYTE), ZERO, ZERO, ZERO
            # Sums that are used up at once all take the same place, which stays in the L1 cache.
            is_kept = not (by_tile and finishes is TRUE and adds is FALSE)
            sums = b.offset(self.sums, sums_row * self.sums_stride + (first if is_kept else 0))
            operands = *left, panel, self.right.step_stride, sums, self.sums_stride
            is_whole = is_multiple(gemm.width, tile.columns)
            size = (
                constant(tile.columns) if is_whole else minimum(tile.columns, columns.size - first)
            )
            tile.multiply(b, Arguments(*operands, depth, strip.size, adds, *ahead, *taps, size))
            if by_tile:
                with b.when(finishes):
                    self._finish(
                        point, strip, Span(columns.start + first, size), sums, self.tile_lanes
                    )
        if finishes is not FALSE and not by_tile:
            with b.when(finishes):
                self.epilogue(point, strip, columns, sums_row)

    @property
    def tile_lanes(self) -> int:
        """The lanes of a tile's epilogue. Several registers hide a long formula's latency."""
        gemm = self.gemm
        accesses = elements_in(*gemm.body.initial, *gemm.body.stored)
        is_dense = all(stride(x.address, gemm.columns[0]) in (0, 1) for x in accesses)
        return min(self.tile.pieces.values()) if is_dense else gemm.lanes

    def epilogue(self, point: Point, strip: Span, columns: Span, sums_row: Index = ZERO) -> None:
        """Adds the initial values to a strip's finished sums, and runs the body's stores."""
        sums = self.b.offset(self.sums, sums_row * self.sums_stride)
        self._finish(point, strip, columns, sums, self.gemm.lanes)

    def _finish(self, point: Point, strip: Span, columns: Span, sums: Value, lanes: int) -> None:
        gemm = self.gemm
        for row, outer in point.each("row", gemm.rows, strip):
            for position, here in along_columns(outer, gemm, columns, lanes):
                total = self.b.load(sums, row * self.sums_stride + position, lanes)
                [initial] = here.evaluate(gemm.body.initial)
                if initial is not constant(0, total.type):
                    total = initial + total
                here.at(accumulators([total.type]), [total]).store(gemm.body.stores)
