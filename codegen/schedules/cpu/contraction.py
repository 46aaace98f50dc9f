"""The schedule for matmuls and convolutions.

A unit of work is a block of results. For each block of the depth it packs the right factor into
panels that stay in the cache, then runs strips of rows over all the panels, one register tile at
a time, while the next block is prefetched. When a strip's sums are complete, the epilogue turns
them into results.
"""

from dataclasses import replace

from refc.codegen.schedules.cpu.panels import Block
from refc.codegen.schedules.cpu.strips import Prefetcher, Strips
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.tiling import Tiling
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.sizes import estimated_points, size_of
from refc.codegen.schedules.vectors import Point, Span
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


class _Contraction:
    def __init__(self, dispatch: CpuDispatch, tiling: Tiling) -> None:
        self.dispatch, self.b, self.tiling = dispatch, dispatch.b, tiling
        self.view, tile = view, _ = tiling.product, tiling.tile
        self.step_blocks = maximum(ceil_div(view.steps, tiling.block_steps), 1)
        # An empty sum still has one block, so that its results are written.
        self.blocks = self.step_blocks * maximum(ceil_div(view.taps, tiling.block_taps), 1)
        self.keeps_sums = self.blocks.known != 1
        self.unit_counts = [
            *map(size_of, view.batch),
            ceil_div(view.height, tiling.block_rows),
            ceil_div(view.width, tiling.block_columns),
        ]
        right_bytes = estimated_points(view.batch + view.depth + view.columns) * tile.element.bytes
        self.prefetches = dispatch.choices.uses("prefetch", right_bytes > 1 << 16)
        lines = tile.columns * tile.element.bytes * tile.rows / CACHE_LINE / tiling.block_rows
        most = (
            tiling.block_rows if self.keeps_sums else tile.rows,
            tiling.block_steps * tiling.block_taps,
            tiling.block_columns,
        )
        tile = replace(tile, prefetches=int(lines) + 1)
        self.strips = Strips(dispatch, view, tile, *map(constant, most))

    def span(self, name: str, number: Index, most: int, size: Index) -> Span:
        """Part `number` of a size that is cut into parts of `most`."""
        if size.known is not None and size.known <= most:
            return Span(ZERO, size)
        start = self.b.named(number * most, f"first_{name}")
        if (size % most).known == 0:
            return Span(start, constant(most))
        return Span(start, self.b.named(minimum(most, size - start), f"{name}s"))

    def block(self, column_block: Index, number: Index) -> Block:
        tiling, view = self.tiling, self.view
        outer, inner = (
            (ZERO, number) if view.taps.known == 1 else unravel(number, [ZERO, self.step_blocks])
        )
        return Block(
            self.span("column", column_block, tiling.block_columns, view.width),
            self.span("tap", outer, tiling.block_taps, view.taps),
            self.span("step", inner, tiling.block_steps, view.steps),
        )

    def prefetcher(self, index: list[Index], tiles: Index, depth: Index) -> Prefetcher | None:
        """For what follows `index`, which is a unit's and a block's."""
        counts = [*self.unit_counts, self.blocks]
        following = minimum(ravel(index, counts) + 1, product(counts) - 1)
        *batch, _, column_block, number = unravel(following, counts)
        point = Point(self.b).at(self.view.batch, batch)
        runs = self.strips.right.source(point, self.block(column_block, number))
        return runs and Prefetcher(self.dispatch, runs, tiles, depth)

    def unit(self, index: list[Index]) -> None:
        b, view, tile, strips = self.b, self.view, self.tiling.tile, self.strips
        *batch, row_block, column_block = index
        point = Point(b).at(view.batch, batch)
        rows = self.span("row", row_block, self.tiling.block_rows, view.height)
        count = ceil_div(rows.size, tile.rows)
        with b.loop("block", 0, self.blocks) as number:
            block = self.block(column_block, number)
            strips.right.pack(point, block)
            tiles = count * ceil_div(block.columns.size, tile.columns)
            ahead = (
                self.prefetcher([*index, number], tiles, block.depth) if self.prefetches else None
            )
            with b.loop("strip", 0, count) as n:
                first, is_whole = n * tile.rows, (view.height % tile.rows).known == 0
                size = constant(tile.rows) if is_whole else minimum(tile.rows, rows.size - first)
                strip = Span(rows.start + first, b.named(size, "strip_rows"))
                kept_row = first if self.keeps_sums else ZERO
                strips.multiply(
                    point, strip, block, number > 0, kept_row, ahead=(ahead, n) if ahead else None
                )
                with b.when(number.eq(self.blocks - 1)):
                    strips.finish(point, strip, block.columns, kept_row)


def emit(dispatch: CpuDispatch, tiling: Tiling, unit_cycles: float) -> None:
    contraction = _Contraction(dispatch, tiling)
    with dispatch.distribute(contraction.unit_counts, round(unit_cycles)) as index:
        contraction.unit(index)
