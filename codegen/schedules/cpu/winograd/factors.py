"""This module cuts the image and the filters into blocks, and multiplies a block by a panel.

Both Winograd's products and the direct sum that stands in for them are built from these steps.
"""

from collections.abc import Iterator
from typing import NamedTuple

from refc.codegen.schedules.cpu.gemm.microkernel import Arguments
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.winograd.few_tiles import is_narrow
from refc.codegen.schedules.cpu.winograd.filters import FilterReader
from refc.codegen.schedules.cpu.winograd.pixels import Pixels
from refc.codegen.schedules.cpu.winograd.planning import Plan
from refc.codegen.schedules.sizes import is_multiple, points_in, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Scalar,
    as_scalar,
    ceil_div,
    constant,
    minimum,
)
from refc.dialects.scalar.indices import unravel


class Panel(NamedTuple):
    """A panel of filters in memory, with so many `channels` that lie `step` apart."""

    start: Value
    step: int
    channels: Index


class Factors:
    """The `pixels` and the `filters` of a convolution, whose depth is taken in so many `turns`."""

    def __init__(self, dispatch: CpuDispatch, plan: Plan) -> None:
        self.b, self.conv, self.transforms = dispatch.b, plan.source.conv, plan.transforms
        self.tile, self.width, self.stride = plan.tile, plan.tile.columns, plan.block_channels
        self.pixels = Pixels(dispatch, self.conv, plan.transforms, self.stride, self.width)
        at_once = self.stride if is_narrow(plan.tile) else plan.tile.lanes
        self.filters = FilterReader(dispatch, plan.source, self.width, self.stride, at_once)
        self._channel_blocks = ceil_div(size_of(self.conv.channel), self.stride)
        self.turns = points_in(self.conv.planes) * self._channel_blocks

    def part(self, name: str, number: Index, step: Index | int, size: Index) -> Span:
        """Returns part `number` of a loop of `size` that is cut into parts of `step`."""
        if (size <= step).known:
            return Span(ZERO, size)
        start = self.b.named(number * step, f"first_{name}")
        count = as_scalar(step) if is_multiple(size, step) else minimum(step, size - start)
        return Span(start, self.b.named(count, f"{name}s"))

    def filters_of(self, panel: Index) -> Span:
        return self.part("filter", panel, self.width, size_of(self.conv.filter))

    def channels_of(self, point: Point, turn: Index) -> tuple[Point, Span]:
        """Returns the point at a turn's plane, and the turn's block of channels."""
        conv = self.conv
        *plane, block = unravel(turn, [*map(size_of, conv.planes), self._channel_blocks])
        channels = self.part("channel", block, self.stride, size_of(conv.channel))
        return point.at(conv.planes, plane), channels

    def chunks(self, channels: Span) -> Iterator[tuple[Index, Span]]:
        """Opens a loop over a block's channels, so few at a time that their weights stay in L1."""
        lanes = self.tile.lanes
        with self.b.loop("chunk", 0, channels.size, lanes) as first:
            is_whole = is_multiple(size_of(self.conv.channel), lanes)
            size = constant(lanes) if is_whole else minimum(lanes, channels.size - first)
            yield first, Span(channels.start + first, size)

    def multiply(self, left: Value, rows: Index, panel: Panel, sums: Value, adds: Scalar) -> None:
        """Sets `sums` to so many rows of a block's channels times a panel, or `adds` to them."""
        b, stride, width = self.b, constant(self.stride), constant(self.width)
        with b.loop("strip", 0, rows, self.tile.rows) as first:
            a, c = b.offset(left, first * stride), b.offset(sums, first * width)
            operands = a, stride, ONE, panel.start, constant(panel.step), c, width
            idle = b.offset(panel.start, 0, ELEMENTS["ui8"]), ZERO, ZERO, panel.channels
            self.tile.multiply(b, Arguments(*operands, panel.channels, rows - first, adds, *idle))
