"""This module makes a tile's results from its products, or else by the direct sum."""

from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.winograd.doubts import are_doubtful, are_short, round_to_integers
from refc.codegen.schedules.cpu.winograd.factors import Factors, Panel
from refc.codegen.schedules.cpu.winograd.pixels import Place
from refc.codegen.schedules.cpu.winograd.transforms import TAPS
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import ONE, ZERO, Index, Scalar, constant, minimum
from refc.dialects.scalar.indices import ravel, unravel


class Results:
    """Emits the last steps for the tiles of one group, at which `point` stands."""

    def __init__(self, dispatch: CpuDispatch, factors: Factors, point: Point) -> None:
        self.b, self.factors, self.point = dispatch.b, factors, point
        self.transforms, self.lanes = factors.transforms, factors.tile.lanes
        # The microkernel writes whole strips, so the last one needs spare rows.
        size = (self.transforms.points + factors.tile.rows) * factors.width
        self.sums = dispatch.scratch(F32, size, "results")
        self.has_short_weights = self._has_short_weights()

    def finish(self, place: Place, filters: Span, products: Value, step: Index) -> None:
        """Transforms a tile's products, which lie `step` apart, and runs the epilogue on them."""
        b, width = self.b, self.factors.width
        self.transforms.of_products(b, products, step, self.sums, width, filters.size)
        rows, pixels = [ONE, *place.counts][-2:]
        tile = self.sums, (self.transforms.span * width, width), (rows, pixels, filters.size)
        is_doubtful = b.variable(are_doubtful(b, self.lanes, *tile), "is_doubtful")
        alone = place._replace(before=ZERO)
        # The direct sum of short numbers is exact, and so these results must be too.
        with b.when(self.has_short_weights), b.when(self._has_short_pixels(alone)):
            is_doubtful.set(~round_to_integers(b, self.lanes, *tile))
        with b.when(is_doubtful.get()):
            self._sum_directly(alone, filters)
        self.factors.pixels.write(self.point, place, filters, self.sums)

    # These two test only the first channels. If those mislead, the direct sum only costs time.

    def _has_short_weights(self) -> Scalar:
        factors = self.factors
        (here, channels), filters = factors.channels_of(self.point, ZERO), factors.filters_of(ZERO)
        chunk = Span(ZERO, minimum(channels.size, self.lanes))
        weights, rows = (
            factors.filters.read(here, chunk, filters),
            chunk.size * self.transforms.taps,
        )
        return are_short(self.b, self.lanes, weights, factors.width, rows, filters.size)

    def _has_short_pixels(self, place: Place) -> Scalar:
        (here, channels), pixels = self.factors.channels_of(self.point, ZERO), self.factors.pixels
        pixels.read(here, place, channels)
        rows = constant(self.transforms.points)
        return are_short(self.b, self.lanes, pixels.patch, pixels.stride, rows, channels.size)

    def _sum_directly(self, place: Place, filters: Span) -> None:
        """Sums a tile's results tap by tap. Each lies where its window starts in a patch."""
        b, factors, axes, taps = self.b, self.factors, self.transforms.axes, self.transforms.taps
        spans = [self.transforms.span] * axes
        rows = ravel([count - 1 for count in place.counts], spans) + 1
        with b.loop("turn", 0, factors.turns) as turn:
            here, channels = factors.channels_of(self.point, turn)
            factors.pixels.read(here, place, channels)
            for first, chunk in factors.chunks(channels):
                weights = factors.filters.read(here, chunk, filters)
                with b.loop("tap", 0, taps) as tap:
                    pixel = ravel(unravel(tap, [constant(TAPS)] * axes), spans)
                    left = b.offset(factors.pixels.patch, pixel * factors.stride + first)
                    right = b.offset(weights, tap * factors.width)
                    panel = Panel(right, taps * factors.width, chunk.size)
                    factors.multiply(left, rows, panel, self.sums, turn + first + tap > 0)
