"""This module chooses the tiles and the blocks of a Winograd convolution, by a model of cost."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from refc.codegen.choices import Choices
from refc.codegen.machine import Cpu
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.gemm.tiling import even_part, step_cycles
from refc.codegen.schedules.cpu.tasks import MANY_THREADS
from refc.codegen.schedules.cpu.winograd.filters import FilterSource
from refc.codegen.schedules.cpu.winograd.pixels import pixel_cycles
from refc.codegen.schedules.cpu.winograd.transforms import POINTS, Transforms
from refc.codegen.schedules.sizes import divide_up, estimated_points, estimated_size, size_of
from refc.dialects.core.types import F32

# Work is divided anew for each of these numbers of threads. The first also decides all the rest.
THREAD_COUNTS = (2, 4, 6, 8, 12, 16, 32, MANY_THREADS)

# These bound the search.
_TILE_ROWS = range(4, 9)
_TILE_VECTORS = (2, 3, 4)
_BLOCK_CHANNELS = 64  # A shallower block would spend too long on loading and storing its sums.
_BLOCK_STRIPS = (1, 2, 3, 4, 6, 8, 12)
_MAX_SCRATCH_CACHES = 4  # A thread's scratch memory is at most this many times its cache.
_FINALISTS = 3  # Only this many of the best register tiles get a search for their best blocks.
# A plan for small images also suits large ones, so a dynamic axis is taken to be this short.
_DYNAMIC_SIDE = 28

# These are the cycles for each vector that a transform writes or, in the last, reads.
_PATCH_CYCLES = 4
_FILTER_CYCLES = 3
_PRODUCT_CYCLES = 3.5
_TILE_CYCLES = 60  # It takes this long to find a tile and to call its transform.
# A byte that does not stay in a core's cache costs this to write, and this each time it is read.
_SPILL_CYCLES = 0.06
_RELOAD_CYCLES = 0.02
_CACHE_SHARE = 7 / 8  # The image and the results pass through the rest of the cache.
_DRIFT_UNITS = 0.05  # One thread waits for about this much of another's last unit.
_DIRECT_MULTIPLY_ADDS = 1.75  # The direct sum does this many vectors of them in a cycle.


class Division(NamedTuple):
    """Says that a unit of work has `blocks` of so many `tiles` each, and so many `panels`."""

    tiles: int
    blocks: int
    panels: int


class Plan(NamedTuple):
    source: FilterSource
    transforms: Transforms
    tile: Tile
    block_channels: int
    divisions: dict[int, Division]  # Each is for up to so many threads.
    tile_cycles: float  # One tile of results takes this long, for one panel.


class CostModel:
    """Estimates the cycles that a convolution takes, with one size of tile."""

    def __init__(self, source: FilterSource, machine: Cpu, side: int) -> None:
        self.source, self.machine, conv = source, machine, source.conv
        self.transforms = Transforms(side, len(conv.axes), source.lanes)
        self.groups, self.planes = estimated_points(conv.groups), estimated_points(conv.planes)
        self.channels, self.filters = estimated_size(conv.channel), estimated_size(conv.filter)
        self.block_channels = even_part(self.channels, _BLOCK_CHANNELS, source.lanes)
        images = math.prod(size_of(loop).known or 1 for loop in conv.batch)
        sides = [(size_of(x.position).known or _DYNAMIC_SIDE, x.dilation) for x in conv.axes]
        self.pixels = images * math.prod(length for length, _ in sides)
        self.tiles = images * math.prod(step * divide_up(n, step * side) for n, step in sides)
        reading, writing = pixel_cycles(conv, self.transforms)
        points, taps = self.transforms.points, self.transforms.taps
        self.patch_cycles = points * _PATCH_CYCLES + reading
        self.filter_cycles = points * _FILTER_CYCLES + taps * source.cycles
        self.result_cycles = points * _PRODUCT_CYCLES + writing

    @property
    def direct_cycles(self) -> float:
        depth = self.planes * self.channels * self.transforms.taps
        vectors = self.groups * self.pixels * self.filters / self.source.lanes
        return depth * vectors / _DIRECT_MULTIPLY_ADDS

    def register_tiles(self) -> list[Tile]:
        """Returns the tiles that fit in the registers, with the best for one block first."""
        lanes, most = self.source.lanes, self.machine.vector_registers - 1
        tiles = (
            Tile(F32, rows, vectors, lanes, has_fma=True)
            for rows in _TILE_ROWS
            for vectors in _TILE_VECTORS
            if (rows + 1) * vectors <= most
        )
        depth = self.block_channels
        return sorted(tiles, key=lambda x: step_cycles(x, self.tiles, self.filters, depth))

    def unit_cycles(self, tile: Tile, division: Division) -> float:
        (tiles, blocks, panels), points = division, self.transforms.points
        depth, lanes = self.planes * self.channels, tile.lanes
        depth_blocks = self.planes * divide_up(self.channels, self.block_channels)
        vectors = self.planes * divide_up(self.channels, lanes)
        product = points * depth * step_cycles(tile, tiles, tile.columns, depth // depth_blocks)
        results = tiles * (tile.vectors * self.result_cycles + _TILE_CYCLES)
        patches = tiles * (vectors * self.patch_cycles + depth_blocks * _TILE_CYCLES)
        filters = depth * tile.vectors * self.filter_cycles
        cycles = blocks * panels * (product + results) + blocks * patches + panels * filters

        # These are the bytes of all patches of a block, of a panel's filters and of their products.
        v, u, m = (
            points * F32.bytes * n
            for n in (tiles * depth, depth * tile.columns, tiles * tile.columns)
        )
        kept_v = v if panels > 1 else v / depth_blocks
        kept_u = u * panels if blocks > 1 else u / depth_blocks
        if kept_v + kept_u + m > _MAX_SCRATCH_CACHES * self.machine.cache_bytes:
            return math.inf
        room = _CACHE_SHARE * self.machine.cache_bytes
        # The parts that are reused soonest are the last to leave the cache.
        needed = m + (v + u) / depth_blocks
        if needed > room:
            cycles += blocks * panels * m * depth_blocks * (_SPILL_CYCLES + _RELOAD_CYCLES)
        needed += kept_v - v / depth_blocks
        if needed > room:
            cycles += blocks * v * (_SPILL_CYCLES + panels * _RELOAD_CYCLES)
        if needed + kept_u - u / depth_blocks > room and blocks > 1:
            cycles += panels * u * (_SPILL_CYCLES + blocks * _RELOAD_CYCLES)
        return cycles

    def divisions(self, tile: Tile) -> Iterator[tuple[Division, int, float]]:
        """Yields each way to divide the work, with its number of units and the cycles of each."""
        all_panels, parts = divide_up(self.filters, tile.columns), (1, *THREAD_COUNTS)
        for tiles in {even_part(self.tiles, n * tile.rows, tile.rows) for n in _BLOCK_STRIPS}:
            all_blocks = divide_up(self.tiles, tiles)
            for blocks in {1, *(divide_up(all_blocks, n) for n in parts)}:
                for panels in {1, *(divide_up(all_panels, n) for n in parts)}:
                    division = Division(min(tiles, self.tiles), blocks, panels)
                    units = divide_up(all_blocks, blocks) * divide_up(all_panels, panels)
                    yield division, self.groups * units, self.unit_cycles(tile, division)


class Candidate:
    """One size of tile and one register tile, with all the divisions of the work for them."""

    def __init__(self, model: CostModel, tile: Tile) -> None:
        self.model, self.tile, self.options = model, tile, list(model.divisions(tile))
        self.cycles = self.best(THREAD_COUNTS[0])[0]

    def best(self, threads: int) -> tuple[float, Division]:
        """Returns the least cycles until the last thread is done, and the division for that."""
        return min(
            ((divide_up(units, threads) + _DRIFT_UNITS) * cycles, division)
            for division, units, cycles in self.options
        )

    @property
    def speedup(self) -> float:
        """How many times as fast as the direct sum it is expected to be."""
        return self.model.direct_cycles / THREAD_COUNTS[0] / self.cycles


def candidates_for(source: FilterSource, machine: Cpu) -> list[Candidate]:
    """Returns the promising candidates, the fastest first."""
    models = [CostModel(source, machine, side) for side in POINTS]
    found = [Candidate(x, tile) for x in models for tile in x.register_tiles()[:_FINALISTS]]
    return sorted(found, key=lambda candidate: candidate.cycles)


def choose_plan(candidates: list[Candidate], choices: Choices) -> Plan:
    """Chooses the size of tile, the register tile and the divisions in turn."""
    side = choices.pick("winograd-side", candidates[0].model.transforms.side, POINTS)
    best = next(x for x in candidates if x.model.transforms.side == side)
    model, tiles = best.model, best.model.register_tiles()
    tile = tiles[choices.pick("winograd-registers", tiles.index(best.tile), range(len(tiles)))]
    best = best if tile == best.tile else Candidate(model, tile)
    divisions = {threads: best.best(threads)[1] for threads in THREAD_COUNTS}
    panels = model.groups * divide_up(model.filters, tile.columns)
    tile_cycles = THREAD_COUNTS[0] * best.cycles / (model.tiles * panels)
    return Plan(model.source, model.transforms, tile, model.block_channels, divisions, tile_cycles)
