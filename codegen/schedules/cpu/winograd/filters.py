"""This module brings a few channels of a panel of filters into the order that is transformed.

That order is [channel][tap][filter]. Constant filters are packed so by the compiler. Any others
are copied from their formula, and transposed on the way if their filters do not lie side by side.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from refc.codegen.schedules.body import Body, Element, coalesced, elements_in
from refc.codegen.schedules.cpu.squares import transpose_square
from refc.codegen.schedules.cpu.tasks import LINE_ELEMENTS, CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vector_cycles
from refc.codegen.schedules.cpu.winograd.convolution import Convolution
from refc.codegen.schedules.cpu.winograd.planar import TRANSPOSE_CYCLES
from refc.codegen.schedules.sizes import estimated_points, points_in, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Index,
    ceil_div,
    constant,
    minimum,
    nodes,
    terms_of,
)
from refc.dialects.scalar.indices import ravel, unravel

_STORE_CYCLES = 1  # A plain copy spends this long on a vector, beyond evaluating it.


class Prefetcher(NamedTuple):
    """A number of cache lines, and what emits a prefetch of the one with a given number."""

    lines: Index
    prefetch: Callable[[Index], None]


class FilterSource:
    """Says how the weights of a convolution lie in memory, and so how they are best read."""

    def __init__(self, dispatch: CpuDispatch, conv: Convolution) -> None:
        self.conv, self.lanes = conv, dispatch.machine.lanes(conv.weight.type)
        self.depth = (*conv.groups, *conv.planes, conv.channel, *conv.taps)
        self.constant = self._constant(dispatch)
        # In PyTorch's layout, the channels and the taps of one filter make a single run.
        loops = conv.channel, *conv.taps
        alone = coalesced(Body((), loops, (ZERO,), (conv.weight,), ()))
        self.run, self.along_run = conv.channel, conv.weight
        if len(alone.ordered) == 1:
            [self.run], [self.along_run] = alone.ordered, alone.steps

    def _constant(self, dispatch: CpuDispatch) -> Element | None:
        """Returns the weight if it can be prepacked, being a plain and sole read of a constant."""
        conv, weight = self.conv, self.conv.weight
        if not isinstance(weight, Element) or weight.pointer not in dispatch.constants:
            return None
        terms, loops = terms_of(weight.address)[0], {*self.depth, conv.filter}
        is_plain = weight.guard is TRUE and set(terms) == loops and min(terms.values()) > 0
        others = nodes([conv.image, *conv.body.initial, *conv.body.stored])
        is_alone = all(x.pointer is not weight.pointer for x in elements_in(*others))
        return weight if is_plain and is_alone and points_in(loops).known else None

    @cached_property
    def _copy_cycles(self) -> tuple[float, float]:
        plain = vector_cycles([self.conv.weight], self.conv.filter, self.lanes) + _STORE_CYCLES
        return plain, vector_cycles([self.along_run], self.run, self.lanes) + TRANSPOSE_CYCLES

    @property
    def is_transposed(self) -> bool:
        return self.constant is None and self._copy_cycles[1] < self._copy_cycles[0]

    @property
    def cycles(self) -> float:
        """The cycles that it takes to bring one vector of weights into order."""
        return min(self._copy_cycles) if self.constant is None else 0


class FilterReader:
    """Emits the reads of so many `channels` at a time, of a panel of `width` filters."""

    def __init__(
        self,
        dispatch: CpuDispatch,
        source: FilterSource,
        width: int,
        block_channels: int,
        channels: int,
    ) -> None:
        self.b, self.source, self.conv, self.width = dispatch.b, source, source.conv, width
        self.taps, self.lanes = estimated_points(self.conv.taps), source.lanes
        self.block_channels, element = block_channels, self.conv.weight.type
        if source.constant is not None:
            dispatch.read_in_panels(source.constant, (*source.depth, self.conv.filter), width)
            return
        self.copy = dispatch.scratch(element, channels * self.taps * width, "weights")
        if source.is_transposed:
            self.square = dispatch.scratch(element, self.lanes**2, "square")

    def read(self, point: Point, channels: Span, filters: Span) -> Value:
        """Returns a pointer to the weights, in order. `point` gives the group and the plane."""
        if self.source.constant is not None:
            start = self._packed_address(point, channels.start, filters)
            return self.b.offset(self.source.constant.pointer, start)
        conv, width = self.conv, self.width
        if self.source.is_transposed:
            self._transpose(point, channels, filters)
            return self.copy
        count = None if filters.size.known == width else filters.size
        for channel, outer in point.each("channel", [conv.channel], channels):
            for tap, inner in outer.each("tap", conv.taps, Span(ZERO, points_in(conv.taps))):
                here = inner.vector_at(conv.filter, filters.start, width, count)
                [value] = here.evaluate([conv.weight])
                self.b.store(self.copy, (channel * self.taps + tap) * width, value, width)
        return self.copy

    def _packed_address(self, point: Point, channel: Index, filters: Span) -> Index:
        depth = self.source.depth
        start = point.at(
            [self.conv.channel, *self.conv.taps], [channel, *(ZERO for _ in self.conv.taps)]
        )
        step = ravel(start.evaluate(depth), map(size_of, depth))
        return filters.start * points_in(depth) + step * self.width

    def _runs(self, channels: Span) -> tuple[tuple[Index, ...], Span]:
        """Returns the taps that are not part of a filter's run, and the span along that run."""
        if self.source.run is self.conv.channel:
            return self.conv.taps, channels
        return (), Span(channels.start * self.taps, channels.size * self.taps)

    def _transpose(self, point: Point, channels: Span, filters: Span) -> None:
        b, conv, lanes, width = self.b, self.conv, self.lanes, self.width
        taps, run = self._runs(channels)
        row_stride = estimated_points(taps) * width
        with b.loop("first", 0, width, lanes) as first:
            for tap, outer in point.each("tap", taps, Span(ZERO, points_in(taps))):
                with b.loop("step", 0, run.size, lanes) as step:
                    is_whole = (size_of(conv.channel) % lanes).known == 0
                    count = None if is_whole else minimum(run.size - step, lanes)
                    here = outer.vector_at(self.source.run, run.start + step, lanes, count)
                    with b.loop("line", 0, lanes) as line:
                        # Lanes past the last filter repeat it.
                        filter = b.named(
                            filters.start + minimum(first + line, filters.size - 1), "filter"
                        )
                        [value] = here.at([conv.filter], [filter]).evaluate([self.source.along_run])
                        b.store(self.square, line * lanes, value, lanes)
                    target = b.offset(self.copy, step * row_stride + tap * width + first)
                    transpose_square(b, lanes, self.square, target, row_stride)

    def prefetcher(self, point: Point, channels: Span, filters: Span) -> Prefetcher:
        """Returns the cache lines of a whole block of weights that starts where these spans do."""
        b, conv, source = self.b, self.conv, self.source
        channels = Span(channels.start, constant(self.block_channels))
        filters = Span(filters.start, constant(self.width))
        if source.is_transposed:
            taps, run = self._runs(channels)
            rows, loops, along, weight = filters, (conv.filter, *taps), source.run, source.along_run
        else:
            taps, run = conv.taps, filters
            rows, loops, along, weight = channels, (conv.channel, *taps), conv.filter, conv.weight
        count, row_lines = rows.size * points_in(taps), ceil_div(run.size, LINE_ELEMENTS)
        if source.constant is not None:
            start = self._packed_address(point, channels.start, filters)
            block = b.offset(source.constant.pointer, start, name="ahead")
            lines = ceil_div(count * run.size, LINE_ELEMENTS)
            return Prefetcher(lines, lambda line: b.prefetch(block, line * LINE_ELEMENTS))

        def prefetch(line: Index) -> None:
            row, *tap = unravel(line // row_lines, [rows.size, *map(size_of, taps)])
            step = run.start + line % row_lines * LINE_ELEMENTS
            here = point.at([*loops, along], [rows.start + row, *tap, step])
            for x in elements_in(weight):
                if not elements_in(x.address):
                    b.prefetch(x.pointer, here.evaluate([x.address])[0])

        return Prefetcher(count * row_lines, prefetch)
