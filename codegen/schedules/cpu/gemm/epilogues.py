"""This module emits a GEMM's epilogue, which makes the results from finished sums.

Where the sums come from depends on the work that went into them:

| Sums                     | When                                                               |
| ------------------------ | ------------------------------------------------------------------ |
| in registers             | The depth is short, so a trip through memory would show.           |
| a tile in scratch memory | Otherwise. The microkernel is then shared, and compiled only once. |

Results that lie along the rows, as when a convolution writes NCHW from NHWC, go back to scratch
memory. A whole block of them is then transposed by squares, where each would need a scatter.
"""

from collections.abc import Mapping

from refc.codegen.builder import Variable
from refc.codegen.schedules.body import Store
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.gemm.packing import along_columns
from refc.codegen.schedules.cpu.gemm.views import Gemm
from refc.codegen.schedules.cpu.squares import transpose_square
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import round_up, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import (
    TRUE,
    Index,
    Scalar,
    ceil_div,
    constant,
    maximum,
    minimum,
)


class Epilogue:
    """Keeps `rows` by `columns` sums in scratch memory, and finishes them."""

    def __init__(
        self, dispatch: CpuDispatch, gemm: Gemm, tile: Tile, rows: Index, columns: Index
    ) -> None:
        self.b, self.gemm, self.tile = dispatch.b, gemm, tile
        # Each row has a spare vector, for unmasked loads and to spread rows over the cache's sets.
        self.stride = round_up(columns, tile.columns) + tile.lanes
        if gemm.turns_results:
            rows += tile.lanes  # The last square reaches past the block.
            self.square = dispatch.scratch(tile.element, tile.lanes**2, "square")
        self.sums = dispatch.scratch(tile.element, rows * self.stride, "sums")

    def from_scratch(
        self, point: Point, strip: Span, columns: Span, sums: Value, lanes: int
    ) -> None:
        b, gemm = self.b, self.gemm
        for row, outer in point.each("row", gemm.rows, strip):
            for position, here in along_columns(outer, gemm, columns, lanes):
                at = row * self.stride + position
                here = self._with_total(here, b.load(sums, at, lanes))
                if gemm.turns_results:
                    b.store(sums, at, here.evaluate([gemm.body.stores[0].value])[0], lanes)
                else:
                    here.store(gemm.body.stores)

    def from_registers(
        self, point: Point, strip: Span, columns: Span, sums: Mapping[tuple[int, int], Variable]
    ) -> None:
        """Finishes a tile, whose number of columns must be static."""
        gemm, width = self.gemm, columns.size.known
        assert width is not None
        for i in range(self.tile.rows):
            with self.b.when(strip.size > i if i else TRUE):
                row = point.at_position(gemm.rows, strip.start + i)
                for j, lanes in self.tile.pieces.items():
                    if j < width:
                        count = None if j + lanes <= width else constant(width - j)
                        here = row.vector_at(gemm.columns[0], columns.start + j, lanes, count)
                        self._with_total(here, sums[i, j].get()).store(gemm.body.stores)

    def _with_total(self, here: Point, total: Scalar) -> Point:
        """Returns the point with its accumulator bound to the initial value plus the sum."""
        [initial] = here.evaluate(self.gemm.body.initial)
        if initial is not constant(0, total.type):
            total = initial + total
        return here.at(accumulators([total.type]), [total])

    def store_turned(self, point: Point, rows: Span, columns: Span) -> None:
        """Stores a block of results, which lie along the innermost loop of the rows."""
        b, gemm, lanes = self.b, self.gemm, self.gemm.lanes
        [(place, _)], (*outer, inner) = gemm.body.stores, gemm.rows
        length = size_of(inner)
        lines = Span(rows.start // length, ceil_div(rows.stop, length) - rows.start // length)
        with b.loop("first", 0, columns.size, lanes) as first:
            part = Span(columns.start + first, minimum(lanes, columns.size - first))
            for n, line in point.each("line", outer, lines):
                start = b.named(rows.start - (lines.start + n) * length, "start")
                stop = minimum(start + rows.size, length)
                for here in line.along(inner, maximum(start, 0), stop, lanes):
                    corner = b.offset(self.sums, (here.first - start) * self.stride + first)
                    transpose_square(b, lanes, corner, self.square, lanes, self.stride)
                    for j, column in here.each("column", gemm.columns, part):
                        column.store([Store(place, b.load(self.square, j * lanes, lanes))])
