"""Multiplies a strip of a product's rows by packed panels, and turns its sums into results."""

from dataclasses import replace

from refc.codegen.schedules.body import Element
from refc.codegen.schedules.cpu.microkernel import Tile
from refc.codegen.schedules.cpu.panels import Block, RightFactor, Runs, along_columns
from refc.codegen.schedules.cpu.products import Product
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.sizes import size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS
from refc.dialects.kernel import pointee
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    Scalar,
    ceil_div,
    constant,
    maximum,
    minimum,
)
from refc.dialects.scalar.indices import unravel

_BYTE = ELEMENTS["ui8"]


class Prefetcher:
    """Shares out among the tiles of one block the prefetching of the next."""

    def __init__(self, dispatch: CpuDispatch, runs: Runs, tiles: Index, depth: Index) -> None:
        self.b, item = dispatch.b, pointee(runs.start).bytes
        self.start, self.run_bytes = self.b.offset(runs.start, 0, _BYTE), runs.stride * item
        tiles, count = maximum(tiles, 1), maximum(runs.number, 1)
        # A tile takes several runs, or a piece of one.
        self.runs = self.b.named(ceil_div(count, tiles), "runs")
        self.pieces = self.b.named(maximum(tiles // count, 1), "pieces")
        self.last = count - self.runs
        self.piece_bytes = self.b.named(ceil_div(runs.length * item, self.pieces), "piece")
        self.run_steps = self.b.named(maximum(depth // self.runs, 1), "run_steps")

    def arguments(self, tile: Tile, number: Index) -> dict[str, Value | Scalar]:
        run, piece = minimum(number // self.pieces * self.runs, self.last), number % self.pieces
        # A run need not start where a line does, so it may reach one more.
        step = (self.piece_bytes + CACHE_LINE) // maximum(self.run_steps * tile.prefetches - 1, 1)
        return {
            "ahead": self.b.offset(self.start, run * self.run_bytes + piece * self.piece_bytes),
            "ahead_step": minimum(step, CACHE_LINE),
            "ahead_run": self.run_bytes,
            "run_steps": self.run_steps,
        }


class Strips:
    def __init__(
        self,
        dispatch: CpuDispatch,
        view: Product,
        tile: Tile,
        rows: Index,
        depth: Index,
        columns: Index,
    ) -> None:
        """For blocks of at most that `depth` and `columns`. The sums of `rows` rows are kept."""
        self.b, self.view, self.tile = dispatch.b, view, tile
        self.right = RightFactor(dispatch, view, tile, depth, columns)
        # Each row has a spare vector, for whole stores and to spread rows over the cache's sets.
        self.strip_row = ceil_div(depth, tile.lanes) * tile.lanes + tile.lanes
        self.sums_row = ceil_div(columns, tile.columns) * tile.columns + tile.lanes
        self.sums = dispatch.scratch(tile.element, rows * self.sums_row, "sums")
        if not view.left_strides:
            self.strip = dispatch.scratch(tile.element, tile.rows * self.strip_row, "strip")

    def _left(self, point: Point, strip: Span, block: Block) -> dict[str, Value | Scalar | int]:
        """Where the strip starts, and its strides. It is packed unless it lies well as it is."""
        view, lanes, steps = self.view, self.tile.lanes, block.steps
        if view.left_strides:
            assert isinstance(view.left, Element)
            rows = unravel(strip.start, list(map(size_of, view.rows)))
            taps = unravel(block.taps.start, list(map(size_of, view.depth[:-1])))
            corner = point.at(view.rows + view.depth, [*rows, *taps, steps.start])
            start = self.b.offset(view.left.pointer, corner.evaluate([view.left.address])[0])
            return {"a": start, "a_row": view.left_strides[0], "a_step": view.left_strides[1]}
        for row, outer in point.each("row", view.rows, strip):
            for tap, inner in outer.each("tap", view.depth[:-1], block.taps):
                for here in inner.along(view.depth[-1], steps.start, steps.stop, lanes, "step"):
                    at = row * self.strip_row + tap * steps.size + here.first - steps.start
                    self.b.store(self.strip, at, here.evaluate([view.left])[0], lanes)
        return {"a": self.strip, "a_row": self.strip_row, "a_step": 1}

    def multiply(
        self,
        point: Point,
        strip: Span,
        block: Block,
        adds: Scalar,
        kept_row: Index = ZERO,
        skipped_steps: Index = ZERO,
        ahead: tuple[Prefetcher, Index] | None = None,
    ) -> None:
        """Sets the sums from `kept_row` on, or `adds` to them. `ahead` has the strip's number."""
        b, tile = self.b, self.tile if ahead else replace(self.tile, prefetches=0)
        left, panels = self._left(point, strip, block), ceil_div(block.columns.size, tile.columns)
        with b.loop("panel", 0, panels) as panel:
            right = self.right.panel(point, block, panel, skipped_steps)
            if ahead:
                fetched = ahead[0].arguments(tile, ahead[1] * panels + panel)
            else:
                fetched = {"ahead": b.offset(right, 0, _BYTE), "ahead_step": ZERO}
                fetched |= {"ahead_run": ZERO, "run_steps": maximum(block.depth, 1)}
            tile.multiply(
                b,
                **left,
                b=right,
                b_step=self.right.own_stride or tile.columns,
                c=b.offset(self.sums, kept_row * self.sums_row + panel * tile.columns),
                c_row=self.sums_row,
                depth=block.depth,
                rows=strip.size,
                adds=adds,
                **fetched,
            )

    def finish(self, point: Point, strip: Span, columns: Span, kept_row: Index = ZERO) -> None:
        """Runs the epilogue."""
        view = self.view
        for row, outer in point.each("row", view.rows, strip):
            for position, here in along_columns(outer, view, columns):
                at = (kept_row + row) * self.sums_row + position
                total, [start] = (
                    self.b.load(self.sums, at, view.lanes),
                    here.evaluate(view.body.initial),
                )
                total = total if start is constant(0, total.type) else start + total
                here.at(accumulators([total.type]), [total]).store(view.body.stores)
