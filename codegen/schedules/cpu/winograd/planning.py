"""This module chooses the tiles and the blocks of a Winograd convolution.

The tiles and the blocks of channels decide how results are rounded, so they are the same on any
machine. The division into units is chosen for several numbers of threads, and picked at run time.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from refc.codegen.choices import Choices
from refc.codegen.machine import Cpu
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.gemm.tiling import even_part
from refc.codegen.schedules.cpu.tasks import MANY_THREADS
from refc.codegen.schedules.cpu.winograd.costs import CostModel, Division, block_channels
from refc.codegen.schedules.cpu.winograd.few_tiles import narrow_rows
from refc.codegen.schedules.cpu.winograd.filters import FilterSource
from refc.codegen.schedules.cpu.winograd.transforms import POINTS, Transforms
from refc.codegen.schedules.sizes import divide_up
from refc.dialects.core.types import F32

# Work is divided anew for each of these numbers of threads. The first also decides all the rest.
_THREADS = (2, 4, 6, 8, 12, 16, 32, MANY_THREADS)
_DRIFT_UNITS = 0.05  # One thread waits for about this much of another's last unit.

# These bound the search.
_TILE_ROWS = range(4, 9)
_TILE_VECTORS = (2, 3, 4)
_MAX_FEW_TILES = 16  # With more tiles, filters are never transformed in registers.
_BLOCK_STRIPS = (1, 2, 3, 4, 6, 8, 12)
_FINALISTS = 3  # Only this many of the best register tiles get a search for their best division.


class Plan(NamedTuple):
    source: FilterSource
    transforms: Transforms
    tile: Tile
    block_channels: int
    divisions: dict[int, Division]  # Each is for up to so many threads.
    tile_cycles: float  # One tile of results takes this long, for one panel.


class _Candidate(NamedTuple):
    cycles: float
    model: CostModel
    tile: Tile


class Planner:
    """Searches for the best plan, once it is asked for one or for its speed."""

    def __init__(self, source: FilterSource, machine: Cpu) -> None:
        self.models = [CostModel(source, machine, side) for side in POINTS]
        self.direct_cycles = self.models[0].direct_cycles

    @cached_property
    def _candidates(self) -> list[_Candidate]:
        found = (
            _Candidate(_best_division(model, tile, _THREADS[0])[0], model, tile)
            for model in self.models
            for tile in _register_tiles(model)[:_FINALISTS]
        )
        return sorted(found, key=lambda candidate: candidate.cycles)

    @property
    def speedup(self) -> float:
        """How many times as fast as the direct sum the best plan is expected to be."""
        return self.direct_cycles / _THREADS[0] / self._candidates[0].cycles

    def plan(self, choices: Choices) -> Plan:
        """Chooses the side of a tile, the register tile and the divisions in turn."""
        side = choices.pick("winograd-side", self._candidates[0].model.transforms.side, POINTS)
        cycles, model, tile = next(x for x in self._candidates if x.model.transforms.side == side)
        tiles = _register_tiles(model)
        tile = tiles[choices.pick("winograd-registers", tiles.index(tile), range(len(tiles)))]
        divisions = {threads: _best_division(model, tile, threads)[1] for threads in _THREADS}
        count = model.groups * model.tiles * divide_up(model.filters, tile.columns)
        channels, each = block_channels(model.source, tile), _THREADS[0] * cycles / count
        return Plan(model.source, model.transforms, tile, channels, divisions, each)


def _register_tiles(model: CostModel) -> list[Tile]:
    """Returns the tiles that fit in the registers, with the most promising first."""
    registers, transforms = model.machine.vector_registers, model.transforms
    shapes = [(m, n) for m in _TILE_ROWS for n in _TILE_VECTORS if (m + 1) * n < registers]
    if transforms.axes == 2 and model.tiles <= _MAX_FEW_TILES:
        shapes.append((min(narrow_rows(transforms, registers), model.tiles), 1))
    tiles = (Tile(F32, rows, vectors, transforms.lanes, has_fma=True) for rows, vectors in shapes)
    return sorted(tiles, key=model.rough_cycles)


def _best_division(model: CostModel, tile: Tile, threads: int) -> tuple[float, Division]:
    """Returns the least cycles until the last thread is done, and the division for that."""
    turns = model.planes * divide_up(model.channels, block_channels(model.source, tile))
    return min(
        ((divide_up(units, threads) + _DRIFT_UNITS) * model.unit_cycles(tile, x, turns), x)
        for x, units in _divisions(model, tile, threads)
    )


def _divisions(model: CostModel, tile: Tile, threads: int) -> Iterator[tuple[Division, int]]:
    """Yields the ways to give each thread a unit or so, and the number of units in each."""
    all_panels = divide_up(model.filters, tile.columns)
    columns = {n for n in (1, *_THREADS) if threads % n == 0}
    for tiles in {even_part(model.tiles, n * tile.rows, tile.rows) for n in _BLOCK_STRIPS}:
        all_blocks = divide_up(model.tiles, tiles)
        for panels in {1, *(divide_up(all_panels, n) for n in columns)}:
            across = model.groups * divide_up(all_panels, panels)
            counts = divide_up(threads, across), threads
            for blocks in {1, *(divide_up(all_blocks, n) for n in counts)}:
                units = across * divide_up(all_blocks, blocks)
                yield Division(min(tiles, model.tiles), blocks, panels), units
