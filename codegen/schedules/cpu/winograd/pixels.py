"""This module moves a tile's pixels: from the image into a patch, and from the results to memory.

Both are small squares in scratch memory, in the order [row][column][channel]. Reading evaluates the
image's formula, padding included, and writing runs the epilogue.
"""

from collections.abc import Iterator
from typing import NamedTuple

from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vector_cycles
from refc.codegen.schedules.cpu.winograd.convolution import Convolution
from refc.codegen.schedules.cpu.winograd.transforms import TAPS, Transforms
from refc.codegen.schedules.sizes import is_multiple, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    as_scalar,
    ceil_div,
    constant,
    minimum,
    product,
)
from refc.dialects.scalar.indices import unravel


class Place(NamedTuple):
    """Says where a tile lies. Along each axis it has a first result, and a count of results."""

    batch: list[Index]
    firsts: list[Index]
    counts: list[Index]


def pixel_cycles(conv: Convolution, transforms: Transforms) -> tuple[float, float]:
    """Estimates the cycles to read a patch and to write a tile, for one vector of channels."""
    reading = vector_cycles([conv.image], conv.channel, transforms.lanes)
    writing = vector_cycles(conv.body.stored, conv.filter, transforms.lanes)
    return reading * transforms.points, writing * transforms.side**transforms.axes


class Pixels:
    """Emits the moves for the tiles of one convolution, which are numbered in row-major order."""

    def __init__(
        self, dispatch: CpuDispatch, conv: Convolution, transforms: Transforms, channels: int
    ) -> None:
        self.b, self.conv, self.transforms, self.lanes = (
            dispatch.b,
            conv,
            transforms,
            transforms.lanes,
        )
        self.grid = list(map(as_scalar, conv.tile_grid(transforms.side)))
        self.tiles, self.stride = product(self.grid), channels
        self.patch = dispatch.scratch(F32, transforms.points * channels, "patch")

    def place(self, tile: Index) -> Place:
        b, conv, side = self.b, self.conv, self.transforms.side
        varying = iter(unravel(tile, [count for count in self.grid if count is not ONE]))
        index = [ZERO if count is ONE else b.named(next(varying), "at") for count in self.grid]
        batch, rest = index[: len(conv.batch)], index[len(conv.batch) :]
        firsts, counts = [], []
        for axis, phase, number in zip(conv.axes, rest[::2], rest[1::2], strict=True):
            size, step = size_of(axis.position), axis.dilation
            firsts.append(first := phase + number * (side * step))
            left = minimum(ceil_div(size - first, step), side)
            counts.append(
                constant(side) if is_multiple(size, side * step) else b.named(left, "count")
            )
        return Place(batch, firsts, counts)

    def read(self, point: Point, place: Place, channels: Span) -> None:
        """Fills the patch. `point` gives the group and the plane."""
        conv = self.conv
        for number, pixel in self._pixels(point, place, TAPS - 1):
            for here in self._vectors(pixel, conv.channel, channels):
                at = number * self.stride + here.first - channels.start
                self.b.store(self.patch, at, here.evaluate([conv.image])[0], self.lanes)

    def write(self, point: Point, place: Place, filters: Span, results: Value, stride: int) -> None:
        """Adds the initial values to a tile's results, and runs the body's stores."""
        conv = self.conv
        for number, pixel in self._pixels(point, place, 0):
            for here in self._vectors(pixel, conv.filter, filters):
                total = self.b.load(
                    results, number * stride + here.first - filters.start, self.lanes
                )
                # Adding even a zero matters, since it turns a transform's -0 into the sum's +0.
                total = here.evaluate(conv.body.initial)[0] + total
                here.at(accumulators([F32]), [total]).store(conv.body.stores)

    def _pixels(self, point: Point, place: Place, halo: int) -> Iterator[tuple[Index, Point]]:
        """Opens a loop along each axis of a tile, and yields each pixel with its number in a patch.

        With a `halo` it covers a whole patch. The pixels that no result needs then repeat the last
        that one does, since the image's formula need not hold beyond that.
        """
        span = self.transforms.span

        def along(n: int, number: Index, point: Point) -> Iterator[tuple[Index, Point]]:
            if n == len(place.counts):
                yield number, point
                return
            axis, needed = self.conv.axes[n], place.counts[n] + halo
            with self.b.loop("pixel", 0, span if halo else needed) as i:
                steps = minimum(i, needed - 1) if halo and needed.known != span else i
                position = self.b.named(place.firsts[n] + steps * axis.dilation, "position")
                inner = point.at([axis.position, axis.tap], [position, ZERO])
                yield from along(n + 1, number * span + i, inner)

        return along(0, ZERO, point.at(self.conv.batch, place.batch))

    def _vectors(self, point: Point, loop: Index, span: Span) -> Iterator[Point]:
        """Opens a loop over the vectors of a span. They are all masked, if any has to be."""
        with self.b.loop("j", 0, span.size, self.lanes) as j:
            count = None if is_multiple(size_of(loop), self.lanes) else span.size - j
            yield point.vector_at(loop, span.start + j, self.lanes, count)
