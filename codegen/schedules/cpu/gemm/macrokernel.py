"""This module emits the loop around the microkernel.

A strip is MR rows of the left factor. It stays in the L1 cache while it is multiplied by each
panel of a block in turn. The epilogue follows each tile at once, so that its loads and stores
overlap the next tile's arithmetic.
"""

from dataclasses import replace

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.cpu.gemm.epilogues import Epilogue
from refc.codegen.schedules.cpu.gemm.microkernel import Arguments, Tile
from refc.codegen.schedules.cpu.gemm.packing import (
    Block,
    Footprint,
    RightFactor,
)
from refc.codegen.schedules.cpu.gemm.strips import LeftFactor
from refc.codegen.schedules.cpu.gemm.views import Gemm
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.sizes import is_multiple
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS
from refc.dialects.kernel import pointee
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
    """Multiplies strips by blocks of up to `depth` by `columns`, and keeps `rows` rows of sums.

    If the microkernel `is_inlined`, each call must compute whole sums, and finish them.
    """

    def __init__(
        self,
        dispatch: CpuDispatch,
        gemm: Gemm,
        tile: Tile,
        rows: Index,
        depth: Index,
        columns: Index,
        is_inlined: bool = False,
    ) -> None:
        self.b, self.gemm, self.tile, self.is_inlined = dispatch.b, gemm, tile, is_inlined
        self.right = RightFactor(dispatch, gemm, tile, depth, columns)
        self.left = LeftFactor(dispatch, gemm, tile, depth)
        self.results = Epilogue(dispatch, gemm, tile, rows, columns)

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
            is_kept = gemm.turns_results or not (by_tile and finishes is TRUE and adds is FALSE)
            sums = self._sums(sums_row, first if is_kept else ZERO)
            operands = *left, panel, self.right.step_stride, sums, self.results.stride
            is_whole = is_multiple(gemm.width, tile.columns)
            size = (
                constant(tile.columns) if is_whole else minimum(tile.columns, columns.size - first)
            )
            # A block's width may be a run-time value even if the matrix has only one panel.
            if self.is_inlined and not is_whole:
                size = gemm.width
            part = Span(columns.start + first, size)
            arguments = Arguments(*operands, depth, strip.size, adds, *ahead, *taps, size)
            if self.is_inlined:
                totals = tile.accumulate(b, arguments, tile.has_runs(arguments))
                self.results.from_registers(point, strip, part, totals)
            else:
                tile.multiply(b, arguments)
                if by_tile:
                    # Vectors of several registers hide the latency of a long formula.
                    lanes = min(tile.pieces.values()) if gemm.has_dense_epilogue else gemm.lanes
                    with b.when(finishes):
                        self.results.from_scratch(point, strip, part, sums, lanes)
        if finishes is not FALSE and not by_tile:
            with b.when(finishes):
                self.epilogue(point, strip, columns, sums_row)

    def epilogue(self, point: Point, strip: Span, columns: Span, sums_row: Index = ZERO) -> None:
        """Adds the initial values to a strip's finished sums, and runs the body's stores."""
        self.results.from_scratch(
            point, strip, columns, self._sums(sums_row, ZERO), self.gemm.lanes
        )

    def _sums(self, row: Index, column: Index) -> Value:
        return self.b.offset(self.results.sums, row * self.results.stride + column)
