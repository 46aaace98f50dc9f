"""The schedule for matmuls and convolutions.

A unit of work is a block of results. For each block of the depth it packs the right factor into
panels that stay in the cache, then runs strips of rows over all the panels, one register tile at
a time. Packing evaluates the factor, so padding, transposes and windows cost no extra pass. When
a strip's sums are complete, the epilogue turns them into results.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from refc.codegen.schedules.body import Body, Element, stride
from refc.codegen.schedules.dispatch import Dispatch, size_of, unravel
from refc.codegen.schedules.microkernel import transpose_square
from refc.codegen.schedules.tiling import Tiling
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import Value
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    Scalar,
    ceil_div,
    constant,
    maximum,
    minimum,
    product,
)


@dataclass(frozen=True)
class _Span:
    """The part of a loop that one block covers."""

    start: Index
    count: Index


class _Contraction:
    def __init__(self, dispatch: Dispatch, body: Body, tiling: Tiling) -> None:
        self.b, self.body, self.tiling = dispatch.b, body, tiling
        self.view, self.tile = view, tile = tiling.product, tiling.tile
        self.depth, self.taps = size_of(view.depth[-1]), product(map(size_of, view.depth[:-1]))
        self.depth_blocks = ceil_div(self.depth, tiling.block_depth)
        # An empty sum still has one block, so that its results are written.
        self.blocks = maximum(self.depth_blocks * ceil_div(self.taps, tiling.block_taps), 1)

        # Each row has a spare vector, for whole stores and to spread rows over the cache's sets.
        packed_depth = tiling.block_depth * tiling.block_taps
        self.strip_row, self.sums_row = packed_depth + tile.lanes, tiling.block_columns + tile.lanes
        spare_steps = tile.lanes if tiling.transposes_right else 1
        self.panel_size = (packed_depth + spare_steps) * tile.columns
        self.keeps_sums = self.blocks.known != 1
        sums_rows = tiling.block_rows if self.keeps_sums else tile.rows
        self.sums = dispatch.scratch(tile.element, sums_rows * self.sums_row, "sums")
        if tiling.packs_left:
            self.strip = dispatch.scratch(tile.element, tile.rows * self.strip_row, "strip")
        if tiling.packs_right:
            panels = tiling.block_columns // tile.columns
            self.panels = dispatch.scratch(tile.element, panels * self.panel_size, "panels")
        if tiling.transposes_right:
            self.square = dispatch.scratch(tile.element, tile.lanes**2, "square")

    def span(self, name: str, start: Index, most: int, size: Index) -> _Span:
        start = self.b.named(start, f"first_{name}")
        if size.known is not None and size.known <= most:
            return _Span(start, size)
        is_whole = (size % most).known == 0
        return _Span(
            start,
            constant(most) if is_whole else self.b.named(minimum(most, size - start), f"{name}s"),
        )

    def unit(self, point: Point, row_block: Index, column_block: Index) -> None:
        b, tiling, view, tile = self.b, self.tiling, self.view, self.tile
        rows = self.span("row", row_block * tiling.block_rows, tiling.block_rows, view.height)
        width = size_of(view.column)
        columns = self.span(
            "column", column_block * tiling.block_columns, tiling.block_columns, width
        )
        with b.loop("block", 0, self.blocks) as block:
            taps, depth = self.depth_block(block)
            if tiling.transposes_right:
                self.transpose_right(point, columns, taps, depth)
            elif tiling.packs_right:
                self.pack_right(point, columns, taps, depth)
            with b.loop("strip_row", 0, rows.count, tile.rows) as offset:
                is_whole = (view.height % tile.rows).known == 0
                count = constant(tile.rows) if is_whole else minimum(tile.rows, rows.count - offset)
                strip = _Span(rows.start + offset, b.named(count, "strip_rows"))
                sums = b.offset(self.sums, offset * self.sums_row) if self.keeps_sums else self.sums
                self.multiply(point, strip, columns, taps, depth, sums, block > 0)
                with b.when(block.eq(self.blocks - 1)):
                    self.finish(point, strip, columns, sums)

    def depth_block(self, block: Index) -> tuple[_Span, _Span]:
        tiling, blocks = self.tiling, maximum(self.depth_blocks, 1)
        outer, inner = (ZERO, block) if self.taps.known == 1 else unravel(block, [ZERO, blocks])
        taps = self.span("tap", outer * tiling.block_taps, tiling.block_taps, self.taps)
        return taps, self.span("step", inner * tiling.block_depth, tiling.block_depth, self.depth)

    def each(
        self, name: str, point: Point, loops: tuple[Index, ...], span: _Span
    ) -> Iterator[tuple[Index, Point]]:
        """Opens a loop over a span of several loops' flattened points."""
        with self.b.loop(name, 0, span.count) as n:
            index = unravel(span.start + n, list(map(size_of, loops)))
            yield n, point.at(loops, [self.b.named(i, "at") for i in index])

    def pack_right(self, point: Point, columns: _Span, taps: _Span, depth: _Span) -> None:
        b, view, width = self.b, self.view, self.tile.columns

        def pack(here: Point, row: Index, panel: Index, count: Index | None) -> None:
            source = here.vector_at(view.column, columns.start + panel * width, width, count)
            at = panel * self.panel_size + row * width
            b.store(self.panels, at, source.evaluate([view.right])[0], width)

        for tap, outer in self.each("tap", point, view.depth[:-1], taps):
            for step, here in self.each("step", outer, view.depth[-1:], depth):
                row, whole = tap * depth.count + step, columns.count // width
                with b.loop("panel", 0, whole) as panel:
                    pack(here, row, panel, None)
                if (size_of(view.column) % width).known != 0:
                    with b.when(columns.count % width > 0):
                        pack(here, row, whole, columns.count % width)

    def transpose_right(self, point: Point, columns: _Span, taps: _Span, depth: _Span) -> None:
        """Packs a square at a time. One that passes the last step spills into what comes next."""
        b, view, lanes, width = self.b, self.view, self.tile.lanes, self.tile.columns
        for tap, outer in self.each("tap", point, view.depth[:-1], taps):
            with b.loop("first", 0, ceil_div(columns.count, width) * width, lanes) as first:
                start = first // width * self.panel_size + first % width + tap * depth.count * width
                stop = depth.start + depth.count
                for here in outer.along(view.depth[-1], depth.start, stop, lanes, "step"):
                    with b.loop("line", 0, lanes) as line:
                        column = columns.start + minimum(first + line, columns.count - 1)
                        [value] = here.at([view.column], [b.named(column, "column")]).evaluate(
                            [view.right]
                        )
                        b.store(self.square, line * lanes, value, lanes)
                    target = b.offset(self.panels, start + (here.first - depth.start) * width)
                    transpose_square(b, lanes, self.square, target, width)

    def pack_left(self, point: Point, strip: _Span, taps: _Span, depth: _Span) -> None:
        view, lanes, inner = self.view, self.tile.lanes, self.view.depth[-1]
        for row, outer in self.each("row", point, view.rows, strip):
            for tap, here in self.each("tap", outer, view.depth[:-1], taps):
                for source in here.along(
                    inner, depth.start, depth.start + depth.count, lanes, "step"
                ):
                    at = row * self.strip_row + tap * depth.count + source.first - depth.start
                    self.b.store(self.strip, at, source.evaluate([view.left])[0], lanes)

    def in_place(
        self, point: Point, factor: Scalar, across: tuple[Index, ...], starts: list[Index]
    ) -> tuple[Value, int, int]:
        """Where a factor that needs no packing starts, and its strides across and in depth."""
        assert isinstance(factor, Element)
        loops = (*across, self.view.depth[0])
        [address] = point.at(loops, starts[-len(loops) :]).evaluate([factor.address])
        strides = [0, *(stride(factor.address, loop) or 0 for loop in loops)]
        return self.b.offset(factor.pointer, address), strides[-2], strides[-1]

    def multiply(
        self,
        point: Point,
        strip: _Span,
        columns: _Span,
        taps: _Span,
        depth: _Span,
        sums: Value,
        adds: Scalar,
    ) -> None:
        b, view, tile, tiling = self.b, self.view, self.tile, self.tiling
        if tiling.packs_left:
            self.pack_left(point, strip, taps, depth)
            left, left_row, left_step = self.strip, self.strip_row, 1
        else:
            left, left_row, left_step = self.in_place(
                point, view.left, view.rows, [strip.start, depth.start]
            )

        def run(panel: Index, count: Index | None) -> None:
            if tiling.packs_right:
                right, right_step = b.offset(self.panels, panel * self.panel_size), tile.columns
            elif view.weights is not None:
                panel_number = columns.start // tile.columns + panel
                step = (panel_number * self.taps + taps.start) * self.depth + depth.start
                right, right_step = (
                    b.offset(view.weights.pointer, step * tile.columns),
                    tile.columns,
                )
            else:
                starts = [columns.start + panel * tile.columns, depth.start]
                right, _, right_step = self.in_place(point, view.right, (view.column,), starts)
            tile.multiply(
                b,
                a=left,
                a_row=left_row,
                a_step=left_step,
                b=right,
                b_step=right_step,
                c=b.offset(sums, panel * tile.columns),
                c_row=self.sums_row,
                depth=taps.count * depth.count,
                rows=strip.count,
                adds=adds,
                columns=tile.columns if count is None else count,
                is_masked=count is not None,
            )

        is_padded = tiling.packs_right or view.weights is not None
        panels = (
            ceil_div(columns.count, tile.columns) if is_padded else columns.count // tile.columns
        )
        with b.loop("panel", 0, panels) as panel:
            run(panel, None)
        if not is_padded and (size_of(view.column) % tile.columns).known != 0:
            with b.when(columns.count % tile.columns > 0):
                run(panels, columns.count % tile.columns)

    def finish(self, point: Point, strip: _Span, columns: _Span, sums: Value) -> None:
        view, lanes = self.view, self.tile.lanes
        for row, outer in self.each("row", point, view.rows, strip):
            for here in outer.along(
                view.column, columns.start, columns.start + columns.count, lanes
            ):
                total = self.b.load(sums, row * self.sums_row + here.first - columns.start, lanes)
                [start] = here.evaluate(self.body.initial)
                total = total if start is constant(0, total.type) else start + total
                here.at(accumulators([total.type]), [total]).store(self.body.stores)


def emit(dispatch: Dispatch, body: Body, tiling: Tiling) -> None:
    view, contraction = tiling.product, _Contraction(dispatch, body, tiling)
    blocks = (
        ceil_div(view.height, tiling.block_rows),
        ceil_div(size_of(view.column), tiling.block_columns),
    )
    counts = [*map(size_of, view.batch), *blocks]
    with dispatch.distribute(counts, tiling.unit_cycles) as (*batch, row_block, column_block):
        contraction.unit(Point(dispatch.b).at(view.batch, batch), row_block, column_block)
