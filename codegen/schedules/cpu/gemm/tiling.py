"""This module chooses a GEMM's view, register tile and cache blocks, by a simple model of cost.

The tile and the depth of a block decide how sums are rounded, so they are the same on any machine.
The rows and columns of a block are chosen for several numbers of threads, and picked at run time.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from refc.codegen.choices import Choices
from refc.codegen.machine import Cpu
from refc.codegen.schedules.cpu.gemm.dots import SECTION, DotTile
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.gemm.operand_costs import left_cycles, result_cycles, right_cycles
from refc.codegen.schedules.cpu.gemm.views import Gemm
from refc.codegen.schedules.cpu.tasks import MANY_THREADS, MIN_PARALLEL_CYCLES
from refc.codegen.schedules.sizes import divide_up, estimated_points, estimated_size

# These bound the search.
MAX_TILE_ROWS = 9
_MAX_TILE_VECTORS = 8
_DEPTH_BYTES = (768, 1536, 2304, 3072)  # With rows of these lengths, a strip fits in the L1 cache.
_MIN_DEPTH = 64  # A shallower block would spend too long on loading and storing its sums.
_MAX_BLOCK_ROWS = 1024
_BLOCK_COUNTS = (1, 2, 3, 4, 6, 8, 16, 32, 64)  # Rows and columns are tried in so many blocks.
_PANELS_CACHE_SHARE = 3 / 8  # The next block and the left factor need the rest of the cache.
_LEFT_CACHE_SHARE = 1 / 2
_THREADS = (2, 8, 32, MANY_THREADS)  # Blocks are chosen for up to so many threads.
_FINALISTS = 5  # Only this many of the best tiles get a search for their best blocks.
_LEGAL_BLOCK_SIZES = range(1, 4097)

# These describe the core, and the microkernel's overheads on it, in cycles.
_FMAS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 2
_FMA_LATENCY = 4
_LOOP_CYCLES = 0.5  # The loop's own counter and branch take this long in each step.
_BROADCAST_CYCLES = 0.1  # Each load from the strip adds this to a step.
_PANEL_LOAD_CYCLES = 0.25  # Each load from the panel, which is in the L2 cache, adds this.
_SUM_CYCLES = 2  # Each register of sums is cleared, added to and stored once in a call.
_CALL_CYCLES = 20
_WAYS = 16  # The L2 cache has so many lines in each set.
_TOTAL_CYCLES = 6  # It takes this long to add up the lanes of one row of dot products.

# These are the cycles that go to the loops around the microkernel, and to memory.
_STRIDED_STEP_CYCLES = 1  # A step takes so much longer if the right factor is not packed.
_RUN_CYCLES = 20  # Each row of a row-major block takes this long to start coming from memory.
_DOT_CYCLES = 0.1  # An element that dot products read in place costs this.
_RIGHT_CYCLES = 0.04  # Prefetching an element of the right factor delays the arithmetic so long.
_MEMORY_CYCLES = 0.9  # An element of a large factor takes this long to come from memory.
_CACHED_LEFT_CYCLES = 0.01  # An element of the left factor costs this if its block is cached.
_UNCACHED_LEFT_CYCLES = 0.04
_CROSSING_CYCLES = 0.4  # An element costs this more if its row is in another core's cache.
_ROW_CYCLES = 10  # The epilogue takes this long to start on a row.
_UNIT_CYCLES = 100  # A unit of work takes this long to start.
_COLD_BYTE_CYCLES = 0.1  # A byte that nothing has prefetched costs this.
_DRIFT_CYCLES = 100_000  # In a longer dispatch the threads drift apart.
_DRIFT_UNITS = 0.25  # One of them then waits for about this much of another's last unit.


class Blocking(NamedTuple):
    """The sizes of the cache blocks. One unit of work computes `rows` by `columns` results."""

    rows: int  # MC
    columns: int  # NC
    depth: int  # KC, which counts the steps of all taps


class Tiling(NamedTuple):
    gemm: Gemm
    tile: Tile
    blocks: dict[int, Blocking]  # Each serves up to so many threads, and the last any number.
    total_cycles: float  # All the units take this long on one thread.


def even_part(size: int, most: int, step: int = 1) -> int:
    """Splits `size` evenly into parts of up to `most`, and rounds a part up to whole `step`s."""
    parts = divide_up(size, max(most, 1))
    return divide_up(size, parts * step) * step


def tiles_for(gemm: Gemm, machine: Cpu) -> Iterator[Tile]:
    """Yields tiles whose sums fit in the registers, beside a row of B and one element of A."""
    kind, widest = (DotTile, SECTION) if gemm.by_dots else (Tile, _MAX_TILE_VECTORS)
    for rows in range(1, min(estimated_points(gemm.rows), MAX_TILE_ROWS) + 1):
        most = min((machine.vector_registers - 1) // (rows + 1), widest)
        for vectors in sorted({most, *(n for n in (1, 2, 3, 4) if n < most)}):
            yield kind(gemm.left.type, rows, vectors, gemm.lanes, machine.has_fma, dot=gemm.dot)


def step_cycles(tile: Tile, rows: int, columns: int, depth: int) -> float:
    """Estimates the microkernel's cycles for one step of a block. Partial tiles cost in full."""
    sums, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
    step = max(sums / _FMAS_PER_CYCLE, loads / _LOADS_PER_CYCLE + _LOOP_CYCLES, _FMA_LATENCY)
    stalls = _BROADCAST_CYCLES * tile.rows + _PANEL_LOAD_CYCLES * tile.vectors
    if isinstance(tile, DotTile):
        stalls += _TOTAL_CYCLES * tile.rows * tile.lanes / depth
    step += stalls + (_SUM_CYCLES * sums + _CALL_CYCLES) / depth
    return divide_up(rows, tile.rows) * divide_up(columns, tile.columns) * step


class _CostModel:
    """Estimates the cycles that one view of a contraction takes under each tiling."""

    def __init__(self, gemm: Gemm, machine: Cpu) -> None:
        self.gemm, self.machine, self.item = gemm, machine, gemm.left.type.bytes
        self.height, self.width, self.depth, self.steps, self.batch = map(
            estimated_points, (gemm.rows, gemm.columns, gemm.depth, gemm.depth[-1:], gemm.batch)
        )
        self.element_cycles = left_cycles(gemm), right_cycles(gemm), result_cycles(gemm)
        limits = [n // self.item for n in _DEPTH_BYTES]
        if gemm.skips_packing and (apart := gemm.step_stride):
            # Rows that lie a large power of two apart compete for a few of the cache's sets.
            room = machine.cache_bytes // math.gcd(apart * self.item, machine.cache_bytes // _WAYS)
            limits = [min(limit, max(room, _MIN_DEPTH)) for limit in limits]
        self.depths = sorted(
            {min(even_part(self.depth, n, gemm.lanes), self.depth) for n in limits}
        )
        self.is_streamed = self.depth * self.width * self.item > machine.cache_bytes // 4
        is_large = self.height * self.depth * self.item > machine.cache_bytes // 4
        # In a transposed product, a large left factor is likely to be weights.
        self.left_is_streamed = is_large and gemm.turns_results and gemm.weights is None

    def units(self, block: Blocking) -> int:
        blocks = divide_up(self.height, block.rows) * divide_up(self.width, block.columns)
        return self.batch * blocks

    def unit_cycles(self, tile: Tile, block: Blocking) -> float:
        (rows, columns, depth), (left, right, result) = block, self.element_cycles
        step = step_cycles(tile, rows, columns, depth)
        if self.gemm.right_stride(tile):
            tiles = divide_up(rows, tile.rows) * divide_up(columns, tile.columns)
            step, right = step + tiles * _STRIDED_STEP_CYCLES, 0
        if self.is_streamed and self.gemm.step_stride:
            step += _RUN_CYCLES
        right += _DOT_CYCLES if self.gemm.by_dots else _RIGHT_CYCLES
        if self.is_streamed:  # The first pass over the right factor takes as long in any tiling.
            waiting = max(_MEMORY_CYCLES - rows / (_FMAS_PER_CYCLE * tile.lanes), 0)
            right += waiting * (1 - min(rows / self.height, 1))
        is_cached = rows * self.depth * self.item <= self.machine.cache_bytes * _LEFT_CACHE_SHARE
        left += _CACHED_LEFT_CYCLES if is_cached else _UNCACHED_LEFT_CYCLES
        if self.left_is_streamed:  # Nothing prefetches it.
            left += _MEMORY_CYCLES * min(columns / self.width, 1)
        step += rows * left + columns * right
        starts = rows + self.gemm.turns_results * columns
        return self.depth * step + rows * columns * result + starts * _ROW_CYCLES + _UNIT_CYCLES

    def parallel_cycles(self, tile: Tile, block: Blocking, threads: int) -> float:
        """Estimates the cycles until the last thread has finished its last unit."""
        units, unit = self.units(block), self.unit_cycles(tile, block)
        if units * unit < MIN_PARALLEL_CYCLES:
            return units * unit
        # The block also serves somewhat fewer threads, which should not be left with odd units.
        rounds = (divide_up(units, threads) + divide_up(units, threads - threads // 4)) / 2
        # Nothing prefetches a thread's first block.
        cold_bytes = block.depth * block.columns * self.item
        waiting = unit * _DRIFT_UNITS if units * unit > _DRIFT_CYCLES else 0
        crossing = self._crossing_elements(block, threads) * _CROSSING_CYCLES
        return rounds * unit + waiting + cold_bytes * _COLD_BYTE_CYCLES + crossing

    def _crossing_elements(self, block: Blocking, threads: int) -> float:
        """Estimates what a thread reads and writes of the others' rows.

        Most dispatches give each thread a range of rows, so its own share is in its cache.
        """
        blocks = self.batch * divide_up(self.height, block.rows)
        if blocks % threads == 0 or block.columns >= self.width:
            return 0
        sharers = max(threads / blocks, 2)
        return block.rows * (1 - 1 / sharers) * (self.steps + self.width / sharers)

    def rough_cycles(self, tile: Tile) -> float:
        """Estimates a tile's cycles on one thread with the largest blocks, without a search."""
        block = Blocking(even_part(self.height, _MAX_BLOCK_ROWS), self.width, self.depths[-1])
        return self.units(block) * self.unit_cycles(tile, block)

    def column_step(self, tile: Tile) -> int:
        """Returns what a block's columns are a multiple of: whole lines, or else whole panels."""
        return estimated_size(self.gemm.columns[-1]) if self.gemm.has_lines else tile.columns

    def row_options(self, tile: Tile) -> set[int]:
        limits = (min(divide_up(self.height, n), _MAX_BLOCK_ROWS) for n in _BLOCK_COUNTS)
        return {even_part(self.height, rows, tile.rows) for rows in limits}

    def column_options(self, tile: Tile, depth: int) -> set[int]:
        room = int(self.machine.cache_bytes * _PANELS_CACHE_SHARE) // self.item // depth
        limits = (min(divide_up(self.width, n), room) for n in _BLOCK_COUNTS)
        return {even_part(self.width, columns, self.column_step(tile)) for columns in limits}

    def best_block(self, tile: Tile, depths: Iterable[int], threads: int) -> tuple[float, Blocking]:
        """Returns the least cycles on all threads, and the block that gives them."""
        blocks = (
            Blocking(rows, columns, depth)
            for depth in depths
            for columns in self.column_options(tile, depth)
            for rows in self.row_options(tile)
        )
        return min((self.parallel_cycles(tile, block, threads), block) for block in blocks)


def choose_tiling(
    views: Sequence[Gemm], machine: Cpu, choices: Choices, is_serial: bool = False
) -> Tiling:
    """Chooses the view, the tile and the block in turn, each the best given the earlier choices."""
    counts = (1,) if is_serial else _THREADS
    models = [_CostModel(gemm, machine) for gemm in views]
    ranked = [(model, tile) for model in models for tile in tiles_for(model.gemm, machine)]
    ranked.sort(key=lambda option: option[0].rough_cycles(option[1]))
    ranked[:_FINALISTS] = sorted(
        ranked[:_FINALISTS],
        key=lambda option: option[0].best_block(option[1], option[0].depths, counts[0]),
    )
    best_model, _ = ranked[0]
    model = models[choices.pick("product", models.index(best_model), range(len(models)))]

    tiles = [tile for other, tile in ranked if other is model]
    tile_rows = choices.pick("tile-rows", tiles[0].rows, (tile.rows for tile in tiles))
    by_columns = {tile.columns: tile for tile in tiles if tile.rows == tile_rows}
    tile = by_columns[choices.pick("tile-columns", next(iter(by_columns)), by_columns)]

    # The tuner may also try blocks half and twice as deep, and twice as wide, as the model would.
    _, best = model.best_block(tile, model.depths, counts[0])
    depths = [model.depths[0] // 2 + 1, *model.depths, min(2 * model.depths[-1], model.depth)]
    depth = choices.pick("block-depth", best.depth, depths, _LEGAL_BLOCK_SIZES)
    blocks = {threads: model.best_block(tile, [depth], threads)[1] for threads in counts}
    best = next((x for n, x in blocks.items() if machine.tuned_threads <= n), blocks[counts[-1]])
    heights, widths = model.row_options(tile), model.column_options(tile, depth // 2 + 1)
    for name, default, options, step in (
        ("rows", best.rows, heights, tile.rows),
        ("columns", best.columns, widths, model.column_step(tile)),
    ):
        size = choices.pick(f"block-{name}", default, options, _LEGAL_BLOCK_SIZES)
        if choices.is_granted(f"block-{name}"):
            wanted = {name: divide_up(size, step) * step}
            blocks = {threads: block._replace(**wanted) for threads, block in blocks.items()}
    block = blocks[counts[0]]
    return Tiling(model.gemm, tile, blocks, model.units(block) * model.unit_cycles(tile, block))
