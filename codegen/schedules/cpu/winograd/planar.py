"""This module moves the pixels of planar (NCHW) tensors, whose channels lie far apart.

A vector along such channels would touch a cache line for each lane. So vectors run along the rows
instead, over a band of several tiles, and squares of them are transposed in registers. A band lies
in scratch memory in the order [row][column][channel], and is one vector of columns wide.
"""

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.cpu.squares import transpose_square
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.types import F32
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import Index, Scalar, constant, minimum

TRANSPOSE_CYCLES = 4  # Transposing adds this to each vector of a square.


class Band:
    """Scratch memory for `rows` rows of pixels along the loop `column`, with `stride` channels."""

    def __init__(self, dispatch: CpuDispatch, column: Index, rows: int, stride: int) -> None:
        self.b, self.column, self.stride = dispatch.b, column, stride
        self.lanes = dispatch.machine.lanes(F32)
        self.start = dispatch.scratch(F32, rows * self.lanes * stride, "band")
        self.square = dispatch.scratch(F32, self.lanes**2, "square")

    def offset(self, row: Index, column: Index | int) -> Index:
        return (row * self.lanes + column) * self.stride

    def fill(
        self, point: Point, row: Index, columns: Span, image: Scalar, channel: Index, channels: Span
    ) -> None:
        """Sets a row of the band to the image. Lanes past the last channel repeat it."""
        b, lanes = self.b, self.lanes
        here = point.vector_at(self.column, columns.start, lanes, columns.size)
        with b.loop("first", 0, channels.size, lanes) as first:
            with b.loop("line", 0, lanes) as line:
                at = b.named(channels.start + minimum(first + line, channels.size - 1), "channel")
                [pixels] = here.at([channel], [at]).evaluate([image])
                b.store(self.square, line * lanes, pixels, lanes)
            target = b.offset(self.start, self.offset(row, 0) + first)
            transpose_square(b, lanes, self.square, target, self.stride)

    def drain(
        self, point: Point, row: Index, columns: Span, body: Body, filter: Index, filters: Span
    ) -> None:
        """Runs the body's epilogue on a row of the band."""
        b, lanes = self.b, self.lanes
        here = point.vector_at(self.column, columns.start, lanes, columns.size)
        with b.loop("first", 0, filters.size, lanes) as first:
            source = b.offset(self.start, self.offset(row, 0) + first)
            transpose_square(b, lanes, source, self.square, lanes, constant(self.stride))
            with b.loop("line", 0, minimum(filters.size - first, lanes)) as line:
                at = b.named(filters.start + first + line, "filter")
                finish(here.at([filter], [at]), body, b.load(self.square, line * lanes, lanes))


def finish(point: Point, body: Body, total: Scalar) -> None:
    """Adds the initial value to a vector of sums, and runs the body's stores."""
    # Adding even a zero matters, since it turns a transform's -0 into the direct sum's +0.
    total = point.evaluate(body.initial)[0] + total
    point.at(accumulators([F32]), [total]).store(body.stores)
