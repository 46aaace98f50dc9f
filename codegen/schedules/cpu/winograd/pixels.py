"""This module moves a tile's pixels: from the image into a patch, and from the results to memory.

Both are small squares in scratch memory, in the order [row][column][channel]. Reading evaluates the
image's formula, padding included, and writing runs the epilogue. A planar tensor passes through a
band of several tiles on its way.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vector_cycles
from refc.codegen.schedules.cpu.winograd.convolution import Convolution
from refc.codegen.schedules.cpu.winograd.planar import TRANSPOSE_CYCLES, Band, finish
from refc.codegen.schedules.cpu.winograd.transforms import TAPS, Transforms
from refc.codegen.schedules.sizes import is_multiple, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Scalar,
    as_scalar,
    ceil_div,
    constant,
    minimum,
    product,
)
from refc.dialects.scalar.indices import unravel

_HALO = TAPS - 1  # A patch has this many more pixels along an axis than its tile has results.
_GATHER_MISSES = 3  # A gather across planes misses the cache, and so takes this many times as long.


class Place(NamedTuple):
    """Says where a tile lies. Along each axis it has a first result, and a count of results."""

    batch: list[Index]
    firsts: list[Index]
    counts: list[Index]
    before: Index  # So many tiles of its block lie to its left, in the same row.
    is_last: Scalar  # No tile of its block lies to its right.


class Move(NamedTuple):
    """Says how pixels are best moved, and the cycles that this takes for a vector of channels."""

    band_tiles: int  # This is 0 if vectors run along the channels, with no band.
    tile_cycles: float
    band_cycles: float = 0

    def cycles(self, tiles: int) -> float:
        """Estimates the cycles for a block of tiles, whose last band is seldom full."""
        bands = (tiles - 1) / self.band_tiles + 1 if self.band_tiles else 0
        return tiles * self.tile_cycles + bands * self.band_cycles


def best_moves(conv: Convolution, transforms: Transforms) -> tuple[Move, Move]:
    """Returns how to read the image, and how to write the results."""
    lanes, side, last = transforms.lanes, transforms.side, conv.axes[-1]

    def best(roots: Sequence[Scalar], channel: Index, halo: int) -> Move:
        rows, tiles = (side + halo) ** (transforms.axes - 1), (lanes - halo) // side
        pixels = rows * (side + halo)
        vector = vector_cycles(roots, channel, lanes)
        plain = Move(0, pixels * vector * (_GATHER_MISSES if vector > 2 * lanes else 1))
        if not tiles or last.dilation != 1:
            return plain
        line = vector_cycles(roots, last.position, lanes) + TRANSPOSE_CYCLES
        return min(plain, Move(tiles, pixels, rows * lanes * line), key=lambda x: x.cycles(tiles))

    return best([conv.image], conv.channel, _HALO), best(conv.body.stored, conv.filter, 0)


class Pixels:
    """Emits the moves for the tiles of one convolution, which are numbered in row-major order.

    A patch has `stride` channels, and a tile of results has `width` filters.
    """

    def __init__(
        self,
        dispatch: CpuDispatch,
        conv: Convolution,
        transforms: Transforms,
        stride: int,
        width: int,
    ) -> None:
        self.b, self.conv, self.transforms = dispatch.b, conv, transforms
        self.lanes, self.stride, self.width = transforms.lanes, stride, width
        self.grid = list(map(as_scalar, conv.tile_grid(transforms.side)))
        self.tiles = product(self.grid)
        self.patch = dispatch.scratch(F32, transforms.points * stride, "patch")
        self.reading, self.writing = best_moves(conv, transforms)
        column, rows = conv.axes[-1].position, transforms.points // transforms.span
        if self.reading.band_tiles:
            self.image_band = Band(dispatch, column, rows, stride)
        if self.writing.band_tiles:
            self.result_band = Band(dispatch, column, rows, width)

    def place(self, tiles: Span, n: Index) -> Place:
        """Returns the place of tile `n` of a block."""
        b, conv, side = self.b, self.conv, self.transforms.side
        varying = iter(unravel(tiles.start + n, [count for count in self.grid if count is not ONE]))
        index = [ZERO if count is ONE else b.named(next(varying), "at") for count in self.grid]
        batch, rest = index[: len(conv.batch)], index[len(conv.batch) :]
        firsts, counts = [], []
        for axis, phase, number in zip(conv.axes, rest[::2], rest[1::2], strict=True):
            size, step = size_of(axis.position), axis.dilation
            firsts.append(first := phase + number * (side * step))
            left = minimum(ceil_div(size - first, step), side)
            is_whole = is_multiple(size, side * step)
            counts.append(constant(side) if is_whole else b.named(left, "count"))
        is_last = n.eq(tiles.size - 1) | index[-1].eq(self.grid[-1] - 1)
        return Place(batch, firsts, counts, minimum(n, index[-1]), is_last)

    def read(self, point: Point, place: Place, channels: Span) -> None:
        """Fills the patch. `point` gives the group and the plane.

        If `place` has tiles before it, the one just before must be the last that was read.
        """
        b, conv, lanes, span = self.b, self.conv, self.lanes, self.transforms.span
        if count := self.reading.band_tiles:
            skipped = b.named(place.before % count * self.transforms.side, "skipped")
            with b.when(skipped.eq(0)):
                first = place.firsts[-1]
                columns = Span(first, minimum(size_of(conv.positions[-1]) + _HALO - first, lanes))
                for row, here in self._rows(point, place, _HALO):
                    self.image_band.fill(here, row, columns, conv.image, conv.channel, channels)
        for row, outer in self._rows(point, place, _HALO):
            for column, steps, pixel in self._along(-1, outer, place, _HALO):
                for j, here in self._vectors(pixel, conv.channel, channels):
                    if count:
                        at = self.image_band.offset(row, skipped + steps) + j
                        value = b.load(self.image_band.start, at, lanes)
                    else:
                        [value] = here.evaluate([conv.image])
                    b.store(self.patch, (row * span + column) * self.stride + j, value, lanes)

    def write(self, point: Point, place: Place, filters: Span, results: Value) -> None:
        """Runs the epilogue on a tile's results, which lie where their windows do in a patch."""
        b, conv, lanes, side = self.b, self.conv, self.lanes, self.transforms.side
        if count := self.writing.band_tiles:
            skipped = b.named(place.before % count * side, "skipped")
        for row, outer in self._rows(point, place, 0):
            for column, _, pixel in self._along(-1, outer, place, 0):
                for j, here in self._vectors(pixel, conv.filter, filters):
                    total = b.load(
                        results, (row * self.transforms.span + column) * self.width + j, lanes
                    )
                    if count:
                        at = self.result_band.offset(row, skipped + column) + j
                        b.store(self.result_band.start, at, total, lanes)
                    else:
                        finish(here, conv.body, total)
        if count:
            with b.when(place.is_last | skipped.eq((count - 1) * side)):
                columns = Span(place.firsts[-1] - skipped, skipped + place.counts[-1])
                for row, here in self._rows(point, place, 0):
                    self.result_band.drain(here, row, columns, conv.body, conv.filter, filters)

    def _rows(self, point: Point, place: Place, halo: int) -> Iterator[tuple[Index, Point]]:
        """Opens a loop over the rows of a tile, if it has two axes."""
        conv = self.conv
        point = point.at([*conv.batch, *conv.taps], [*place.batch, *(ZERO for _ in conv.taps)])
        if len(conv.axes) == 1:
            yield ZERO, point
            return
        for row, _, here in self._along(0, point, place, halo):
            yield row, here

    def _along(
        self, n: int, point: Point, place: Place, halo: int
    ) -> Iterator[tuple[Index, Index, Point]]:
        """Opens a loop along axis `n`. Yields its counter, the steps to its pixel, and that point.

        With a `halo` it covers a whole patch. The pixels that no result needs then repeat the last
        that one does, since the image's formula need not hold beyond that.
        """
        axis, needed, span = self.conv.axes[n], place.counts[n] + halo, self.transforms.span
        with self.b.loop("pixel", 0, span if halo else needed) as i:
            steps = minimum(i, needed - 1) if halo and needed.known != span else i
            position = self.b.named(place.firsts[n] + steps * axis.dilation, "position")
            yield i, steps, point.at([axis.position], [position])

    def _vectors(self, point: Point, loop: Index, span: Span) -> Iterator[tuple[Index, Point]]:
        """Opens a loop over the vectors of a span. They are all masked, if any has to be."""
        with self.b.loop("j", 0, span.size, self.lanes) as j:
            count = None if is_multiple(size_of(loop), self.lanes) else span.size - j
            yield j, point.vector_at(loop, span.start + j, self.lanes, count)
