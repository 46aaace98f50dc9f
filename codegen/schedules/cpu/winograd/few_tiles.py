"""This module emits the products for an image of few tiles, and transforms filters in registers.

A transformed weight is used once for each tile. With few tiles, storing it and loading it again
takes longer than its products do. So this microkernel keeps the sums for one row of points, and
transforms each channel's weights for just that row as it goes:

    for c in range(channels):
      u[0:6] = row of transform(w[c, 0:3, 0:3])          # vectors of filters
      sums[0:6, 0:4] += v[row, 0:6, 0:4, c] * u[0:6]     # six points, by four tiles
"""

from collections.abc import Callable
from dataclasses import dataclass

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.winograd.transforms import POINTS, TAPS, Transforms
from refc.codegen.schedules.sizes import divide_up
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import Index, Scalar, constant, fma, select
from refc.dialects.scalar.indices import switch

_SPARE_REGISTERS = 8  # The transform needs these, and the sums get the rest.


def is_narrow(tile: Tile) -> bool:
    """Returns whether a register tile has one vector of filters, and so is this module's."""
    return tile.vectors == 1


def narrow_rows(transforms: Transforms, registers: int) -> int:
    """Returns how many tiles a strip can have."""
    return (registers - _SPARE_REGISTERS) // transforms.span


@dataclass(frozen=True)
class Strip:
    """The transformed patches `v` and the sums `m` of so many `tiles`, for one vector of filters.

    The order of `v` is [point][tile][channel], with `stride` channels. Distances that are constant
    spare the registers that an address for each point would take.
    """

    transforms: Transforms
    tiles: int
    v: Value
    stride: int
    m: Value
    m_step: Index

    def multiply(
        self,
        b: KernelBuilder,
        weights: Value,
        channels: Index,
        adds: Scalar,
        prefetch: Callable[[Index], None],
    ) -> None:
        """Sets the sums, or `adds` to them. It also prefetches a cache line for each tap."""
        span, lanes, zero = self.transforms.span, self.transforms.lanes, constant(0, F32)
        points = [constant(sign * x, F32) for x in POINTS[self.transforms.side] for sign in (1, -1)]
        places = [(point, tile) for point in range(span) for tile in range(self.tiles)]
        with b.loop("row", 0, span) as row:
            sums = {place: b.variable(zero, "sum", lanes) for place in places}
            at = b.named(switch(row, enumerate(points, 1), zero), "at")
            # The value of a polynomial at infinity is that of its reverse at 0.
            lowest = select(row < span - 1, 0, TAPS - 1)
            powers = [b.offset(weights, n * (TAPS * lanes)) for n in (lowest, 1, TAPS - 1 - lowest)]
            v = b.offset(self.v, row * (len(places) * self.stride))
            with b.loop("c", 0, channels) as c:
                for n in range(divide_up(TAPS**2, span)):
                    prefetch((row * channels + c) * TAPS**2 // span + n)
                taps = []
                for tap in range(TAPS):
                    w0, w1, w2 = (b.load(x, (c * TAPS**2 + tap) * lanes, lanes) for x in powers)
                    taps.append(b.named(fma(fma(w2, at, w1), at, w0), "tap"))
                u = self.transforms.weights(taps)
                for n, ((point, _), total) in enumerate(sums.items()):
                    total.set(fma(b.load(v, c + n * self.stride), u[point], total.get()))
            m = b.offset(self.m, row * span * self.m_step)
            with b.when(adds):
                for (point, tile), total in sums.items():
                    total.set(total.get() + b.load(m, self.m_step * point + tile * lanes, lanes))
            for (point, tile), total in sums.items():
                b.store(m, self.m_step * point + tile * lanes, total.get(), lanes)
