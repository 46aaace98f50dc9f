"""This module estimates the cycles of a Winograd convolution, and those of the direct sum."""

import math
from typing import NamedTuple

from refc.codegen.machine import Cpu
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.gemm.tiling import even_part, step_cycles
from refc.codegen.schedules.cpu.tasks import LINE_ELEMENTS
from refc.codegen.schedules.cpu.winograd.few_tiles import is_narrow
from refc.codegen.schedules.cpu.winograd.filters import FilterSource
from refc.codegen.schedules.cpu.winograd.pixels import best_moves
from refc.codegen.schedules.cpu.winograd.transforms import Transforms
from refc.codegen.schedules.sizes import divide_up, estimated_points, estimated_size, size_of
from refc.dialects.core.types import F32

_BLOCK_CHANNELS = 64  # A shallower block would spend too long on loading and storing its sums.
_NARROW_BLOCK_CHANNELS = 32  # With so many, a narrow panel's weights stay in the L1 cache.
_MAX_SCRATCH_CACHES = 4  # A thread's scratch memory is at most this many times its cache.
# A plan for small images also suits large ones, so a dynamic axis is taken to be this short.
_DYNAMIC_SIDE = 28

_DIRECT_MULTIPLY_ADDS = 1.65  # The direct sum does this many vectors of them in a cycle.
# A transform takes so many cycles for each point of a vector that fills a cache line.
_PATCH_CYCLES = 3
_FILTER_CYCLES = 3
_PRODUCT_CYCLES = 2.5
_TILE_CYCLES = 60  # It takes this long to find a tile and to call its transform.
# In registers, a row of a filter's transform takes so many operations, and each so many cycles.
_ROW_OPERATIONS = 12
_OPERATION_CYCLES = 0.65

_FIRST_MISSES = 0.6  # A cache starts to lose lines when this share of it is in use.
# A byte that does not stay in a core's cache costs this to write, and this each time it is read.
_SPILL_CYCLES = 0.04
_RELOAD_CYCLES = 0.01
_FILTER_RELOAD_CYCLES = 0.05  # A panel is read so quickly that the wait for it is not hidden.
_COLD_BYTE_CYCLES = 0.2  # Nothing prefetches a unit's first weights, and a byte of them costs this.


class Division(NamedTuple):
    """Says that a unit of work has `blocks` of so many `tiles` each, and so many `panels`."""

    tiles: int
    blocks: int
    panels: int


def block_channels(source: FilterSource, tile: Tile) -> int:
    most = _NARROW_BLOCK_CHANNELS if is_narrow(tile) else _BLOCK_CHANNELS
    return even_part(estimated_size(source.conv.channel), most, tile.lanes)


class CostModel:
    """Estimates the cycles that a convolution takes, with tiles of one `side`."""

    def __init__(self, source: FilterSource, machine: Cpu, side: int) -> None:
        self.source, self.machine, conv = source, machine, source.conv
        self.transforms = Transforms(side, len(conv.axes), source.lanes)
        self.groups, self.planes = estimated_points(conv.groups), estimated_points(conv.planes)
        self.channels, self.filters = estimated_size(conv.channel), estimated_size(conv.filter)
        self.depth = self.planes * self.channels
        images = math.prod(size_of(loop).known or 1 for loop in conv.batch)
        sides = [(size_of(x.position).known or _DYNAMIC_SIDE, x.dilation) for x in conv.axes]
        self.pixels = images * math.prod(length for length, _ in sides)
        self.tiles = images * math.prod(step * divide_up(n, step * side) for n, step in sides)
        self.reading, self.writing = best_moves(conv, self.transforms)
        # A narrower vector takes as many operations, but less of the cache's bandwidth.
        self.lines = self.transforms.points * (1 + source.lanes / LINE_ELEMENTS) / 2

    @property
    def direct_cycles(self) -> float:
        vectors = self.groups * divide_up(self.filters, self.source.lanes)
        weights = vectors * self.depth * self.transforms.taps
        return weights * (self.pixels / _DIRECT_MULTIPLY_ADDS + self.source.cycles)

    def rough_cycles(self, tile: Tile) -> float:
        """Estimates the cycles of the products for one channel, if all tiles make one block."""
        return sum(self._channel_cycles(tile, self.tiles)) * divide_up(self.filters, tile.columns)

    def _channel_cycles(self, tile: Tile, tiles: int) -> tuple[float, float]:
        """Estimates what one channel of a panel takes for each block of `tiles`, and only once."""
        span, reading = self.transforms.span, self.transforms.taps * self.source.cycles
        if is_narrow(tile):
            row = (span * tile.rows + _ROW_OPERATIONS) * _OPERATION_CYCLES
            return divide_up(tiles, tile.rows) * span * row + reading, 0
        step = step_cycles(tile, tiles, tile.columns, min(self.channels, _BLOCK_CHANNELS))
        return self.transforms.points * step, tile.vectors * (self.lines * _FILTER_CYCLES + reading)

    def unit_cycles(self, tile: Tile, division: Division, turns: int) -> float:
        """Estimates the cycles of a unit that takes the depth in so many `turns`."""
        tiles, blocks, panels = division
        vectors = self.planes * divide_up(self.channels, tile.lanes)
        patches = vectors * (tiles * self.lines * _PATCH_CYCLES + self.reading.cycles(tiles))
        patches += tiles * turns * _TILE_CYCLES
        results = tiles * self.lines * _PRODUCT_CYCLES + self.writing.cycles(tiles)
        results = tile.vectors * results + tiles * _TILE_CYCLES
        products, filters = self._channel_cycles(tile, tiles)
        panel = blocks * (self.depth * products + results) + self.depth * filters
        return blocks * patches + panels * panel + self._memory_cycles(tile, division, turns)

    def _memory_cycles(self, tile: Tile, division: Division, turns: int) -> float:
        """Estimates the cycles that go to what does not stay in a core's cache."""
        (tiles, blocks, panels), size = division, self.transforms.points * F32.bytes
        # These are the bytes of a block's patches, of a panel's filters, and of their products.
        v, m = size * tiles * self.depth, size * tiles * tile.columns
        u = 0 if is_narrow(tile) else size * self.depth * tile.columns
        weights = self.transforms.taps * F32.bytes * self.depth * tile.columns
        kept_v, kept_u = v if panels > 1 else v / turns, u * panels if blocks > 1 else u / turns
        if kept_v + kept_u + m > _MAX_SCRATCH_CACHES * self.machine.cache_bytes:
            return math.inf
        # Scratch memory is reused in the next turn, or if it is kept, for the next panel or block.
        m_misses = self._misses(m + (v + u + 2 * weights / blocks) / turns)
        v_misses = u_misses = m_misses
        if panels > 1:
            v_misses = self._misses(m + v + (u if blocks > 1 else u / turns) + weights / blocks)
        if blocks > 1:
            u_misses = self._misses(m + kept_v + kept_u)
        cycles = blocks * panels * turns * m * m_misses * _RELOAD_CYCLES
        cycles += blocks * v * v_misses * (_SPILL_CYCLES + panels * _RELOAD_CYCLES)
        cycles += panels * u * u_misses * (_SPILL_CYCLES + blocks * _FILTER_RELOAD_CYCLES)
        return cycles + weights / turns * _COLD_BYTE_CYCLES

    def _misses(self, footprint: float) -> float:
        """Estimates the share of lines that are evicted while so many bytes pass through."""
        excess = footprint / self.machine.cache_bytes - _FIRST_MISSES
        return min(max(excess, 0) / (2 - 2 * _FIRST_MISSES), 1)
