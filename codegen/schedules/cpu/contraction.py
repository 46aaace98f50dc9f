"""This schedule runs matmuls and convolutions as a blocked GEMM, in the manner of BLIS.

Plain loops load two numbers for every multiply-add, and so wait on memory. Here the loops are tiled
for the caches and then for the registers, so that each number that is loaded is used many times.
`gemm/` holds the parts, and this file the loops around them:

    for i, j:                         for each block of MC x NC results:        # distributed
      for k:                            for each block of KC steps:
        c += a[i, k] * b[k, j]  ->        pack KC x NC of b into panels of NR columns
      y[i, j] = epilogue(c)               for each strip of MR rows:
                                            for each panel: microkernel, prefetching the next block
                                            in the last block: y[strip, :] = epilogue(sums)
"""

from refc.codegen.schedules.cpu.gemm.macrokernel import Macrokernel, Prefetcher
from refc.codegen.schedules.cpu.gemm.packing import Block
from refc.codegen.schedules.cpu.gemm.tiling import Tiling, choose_tiling, even_part
from refc.codegen.schedules.cpu.gemm.views import gemm_views
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vectorizations
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, is_multiple, size_of, tile_size
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    ceil_div,
    constant,
    maximum,
    minimum,
    product,
)
from refc.dialects.scalar.indices import ravel, unravel

_MIN_PREFETCHED_BYTES = 1 << 16  # A smaller right factor is likely to be in the cache already.


def match(dispatch: CpuDispatch) -> Tiling | None:
    views = list(gemm_views(dispatch.body, dispatch.machine, dispatch.constants))
    return choose_tiling(views, dispatch.machine, dispatch.choices) if views else None


def beats_plain_loops(dispatch: CpuDispatch, tiling: Tiling) -> bool:
    return tiling.total_cycles < vectorizations(dispatch.body, dispatch.machine)[0].cycles


def emit(dispatch: CpuDispatch, tiling: Tiling) -> None:
    unit = _Unit(dispatch, tiling)
    with dispatch.distribute(unit.counts, round(tiling.unit_cycles)) as index:
        unit.emit(index)


class _Unit:
    """Emits one unit of work, a block of results. The units form a grid of the shape `counts`."""

    def __init__(self, dispatch: CpuDispatch, tiling: Tiling) -> None:
        gemm, tile, block = tiling.gemm, tiling.tile, tiling.block
        self.b, self.gemm, self.tile, self.block = dispatch.b, gemm, tile, block
        blocks = ceil_div(gemm.height, block.rows), ceil_div(gemm.width, block.columns)
        self.counts = [*map(size_of, gemm.batch), *blocks]

        # A block of the depth is either a part of one tap's steps, or several whole taps.
        self.steps, self.taps = even_part(gemm.steps.known or block.depth, block.depth), 1
        if self.steps == gemm.steps.known:
            self.taps = even_part(estimated_points(gemm.depth[:-1]), block.depth // self.steps)
        # An empty sum still has one block, so that its results are written.
        self.step_blocks = maximum(ceil_div(gemm.steps, self.steps), 1)
        self.depth_blocks = self.step_blocks * maximum(ceil_div(gemm.taps, self.taps), 1)
        # With one block of the depth, a strip is finished at once, and the next reuses its sums.
        self.keeps_sums = self.depth_blocks.known != 1
        limits = block.rows if self.keeps_sums else tile.rows, self.steps * self.taps, block.columns

        right_bytes = estimated_points(gemm.batch + gemm.depth + gemm.columns) * tile.element.bytes
        self.prefetches = dispatch.choices.uses("prefetch", right_bytes > _MIN_PREFETCHED_BYTES)
        self.macrokernel = Macrokernel(dispatch, gemm, tile, *map(constant, limits))

    def emit(self, index: list[Index]) -> None:
        b, gemm, tile, macrokernel = self.b, self.gemm, self.tile, self.macrokernel
        *batch, row_block, column_block = index
        point = Point(b).at(gemm.batch, batch)
        rows = self._span("row", row_block, self.block.rows, gemm.height)
        strips = ceil_div(rows.size, tile.rows)
        with b.loop("block", 0, self.depth_blocks) as number:
            block = self._block(column_block, number)
            macrokernel.right.pack(point, block)
            prefetcher = self._prefetcher([*index, number], block, strips)
            with b.loop("strip", 0, strips) as n:
                first, is_whole = n * tile.rows, is_multiple(gemm.height, tile.rows)
                size = constant(tile.rows) if is_whole else minimum(tile.rows, rows.size - first)
                strip = Span(rows.start + first, b.named(size, "strip_rows"))
                sums_row = first if self.keeps_sums else ZERO
                macrokernel.multiply(
                    point, strip, block, number > 0, sums_row, prefetcher=prefetcher, strip_number=n
                )
                with b.when(number.eq(self.depth_blocks - 1)):
                    macrokernel.epilogue(point, strip, block.columns, sums_row)

    def _span(self, name: str, number: Index, step: int, size: Index) -> Span:
        """Returns tile `number` of a loop of `size` that is tiled by `step`."""
        if size.known is not None and size.known <= step:
            return Span(ZERO, size)
        start = self.b.named(number * step, f"first_{name}")
        return Span(start, self.b.named(tile_size(size, start, step), f"{name}s"))

    def _block(self, column_block: Index, number: Index) -> Block:
        gemm, tap_block, step_block = self.gemm, ZERO, number
        if gemm.taps.known != 1:
            tap_block, step_block = number // self.step_blocks, number % self.step_blocks
        return Block(
            self._span("column", column_block, self.block.columns, gemm.width),
            self._span("tap", tap_block, self.taps, gemm.taps),
            self._span("step", step_block, self.steps, gemm.steps),
        )

    def _prefetcher(self, index: list[Index], block: Block, strips: Index) -> Prefetcher | None:
        """Returns a prefetcher for what follows `block`, whose unit and number are `index`."""
        if not self.prefetches:
            return None
        tile, counts = self.tile, [*self.counts, self.depth_blocks]
        following = minimum(ravel(index, counts) + 1, product(counts) - 1)
        *batch, _, column_block, number = unravel(following, counts)
        point = Point(self.b).at(self.gemm.batch, batch)
        footprint = self.macrokernel.right.footprint(point, self._block(column_block, number))
        calls = strips * ceil_div(block.columns.size, tile.columns)
        # All the strips together must fetch the cache lines of one step of a panel.
        rate = tile.columns * tile.element.bytes * tile.rows // (CACHE_LINE * self.block.rows) + 1
        return footprint and Prefetcher(self.b, footprint, calls, block.depth, rate)


SCHEDULE = Schedule(
    DispatchKind.NEST,
    match,
    emit,
    switch="register-tiles",
    inner_switches=("prefetch",),
    is_profitable=beats_plain_loops,
)
