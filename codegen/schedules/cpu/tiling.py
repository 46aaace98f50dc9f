"""Chooses how a contraction is cut into tiles and blocks, by a simple model of its cost."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from refc.codegen.choices import Choices
from refc.codegen.machine import Cpu
from refc.codegen.schedules.cpu.microkernel import Tile
from refc.codegen.schedules.cpu.products import Product
from refc.codegen.schedules.cpu.tasks import MIN_PARALLEL_CYCLES
from refc.codegen.schedules.sizes import estimate, estimated_points, size_of
from refc.dialects.scalar.expression import terms_of
from refc.lowering.stream.pack_weights import Panels

_DEPTH_BYTES = (1024, 1536, 2304)  # of a left factor's row, in one block
_CYCLES_PER_COLD_BYTE = 0.25
_LONG_CYCLES = 100_000
_MOST_BLOCK_ROWS = 1024
_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 32)  # into which the rows or the columns may be cut
_ANY_SIZE = range(1, 4097)


@dataclass(frozen=True)
class Tiling:
    product: Product
    tile: Tile
    block_rows: int  # one unit of parallel work computes a block of results
    block_columns: int
    block_depth: int  # steps and taps, taken at a time

    @property
    def block_steps(self) -> int:
        return _even(self.product.steps.known or self.block_depth, self.block_depth)

    @property
    def block_taps(self) -> int:
        if self.block_steps != self.product.steps.known:
            return 1
        return _even(
            estimated_points(self.product.depth[:-1]), self.block_depth // self.block_steps
        )

    @property
    def panels(self) -> Panels:
        """How the compiler must pack the product's `weights`."""
        assert self.product.weights is not None
        loops = self.product.depth + self.product.columns
        terms, offset = terms_of(self.product.weights.address)
        sizes = tuple(estimate(size_of(loop)) for loop in loops)
        return Panels(sizes, tuple(terms[loop] for loop in loops), offset, self.tile.columns)


def _even(size: int, most: int, step: int = 1) -> int:
    """The size of equal parts of `size` that are multiples of `step`, and at most about `most`."""
    parts = -(-size // max(most, 1))
    return -(-size // (parts * step)) * step


def tiles_for(view: Product, machine: Cpu) -> Iterator[Tile]:
    """Those whose sums fit in registers, beside a row of the right factor and one left element."""
    for rows in range(1, min(estimated_points(view.rows), 8) + 1):
        most = min((machine.vector_registers - 1) // (rows + 1), 8)
        for vectors in sorted({most, *(n for n in (1, 2, 3, 4) if n < most)}):
            yield Tile(view.left.type, rows, vectors, view.lanes, machine.has_fma)


def cycles_per_product(tile: Tile, height: int, width: int, depth: int) -> float:
    """Of multiplying that many rows and columns in whole tiles, for each step of the depth."""
    sums = tile.rows * tile.vectors
    step = max(sums / 2, (tile.rows + tile.vectors) / 2 + 0.5, 4)
    step += 0.1 * tile.rows + 0.25 * tile.vectors + (3 * sums + 20) / depth
    return -(-height // tile.rows) * -(-width // tile.columns) * step


class Model:
    """The costs of the tilings of one product."""

    def __init__(self, view: Product, machine: Cpu) -> None:
        self.view, self.machine = view, machine
        self.height, self.width, self.depth, self.batch = map(
            estimated_points, (view.rows, view.columns, view.depth, view.batch)
        )
        self.item = view.left.type.bytes
        self.depths = sorted({_even(self.depth, most // self.item) for most in _DEPTH_BYTES})

    def unit_cycles(self, tile: Tile, rows: int, columns: int, depth: int) -> float:
        left, right, result = self.view.cycles
        right = 0.1 if self.view.right_stride(tile) else right
        left += 0.05 if rows * depth * self.item <= self.machine.cache_bytes // 4 else 0.2
        step = cycles_per_product(tile, rows, columns, depth) + rows * left + columns * right
        return self.depth * step + rows * (columns * result + 40) + 100

    def cycles(self, tile: Tile, rows: int, columns: int, depth: int, threads: int = 1) -> float:
        """Threads finish together only if the units divide among them, and the more the better."""
        units = self.batch * -(-self.height // rows) * -(-self.width // columns)
        unit = self.unit_cycles(tile, rows, columns, depth)
        if units * unit < MIN_PARALLEL_CYCLES or threads == 1:
            return units * unit
        first_block = depth * columns * self.item * _CYCLES_PER_COLD_BYTE  # is not prefetched
        first_block *= not self.view.right_stride(tile)
        # Over a long dispatch the threads drift apart, and one waits for another's last unit.
        waiting = unit / 4 if units * unit > _LONG_CYCLES else 0
        return math.ceil(units / threads) * unit + waiting + first_block

    def column_step(self, tile: Tile) -> int:
        """A block has whole panels, or else whole lines."""
        *lines, column = self.view.columns
        return estimated_points([column]) if lines else tile.columns

    def row_options(self, tile: Tile) -> set[int]:
        most = (min(-(-self.height // parts), _MOST_BLOCK_ROWS) for parts in _PARTS)
        return {_even(self.height, rows, tile.rows) for rows in most}

    def column_options(self, tile: Tile, depth: int) -> set[int]:
        """The cache holds the panels, the next ones as they arrive, and the other factor."""
        room = self.machine.cache_bytes * 3 // 8 // tile.element.bytes // depth
        most = (min(-(-self.width // parts), room) for parts in _PARTS)
        return {_even(self.width, columns, self.column_step(tile)) for columns in most}

    def best_block(self, tile: Tile, depths: Iterable[int]) -> tuple[float, int, int, int]:
        """Its cycles on all threads, its rows, its columns and its depth."""
        blocks = (
            (rows, columns, depth)
            for depth in depths
            for columns in self.column_options(tile, depth)
            for rows in self.row_options(tile)
        )
        return min((self.cycles(tile, *block, self.machine.threads), *block) for block in blocks)


def choose(views: Sequence[Product], machine: Cpu, choices: Choices) -> tuple[Tiling, Model]:
    models = [Model(view, machine) for view in views]
    ranked = sorted(
        ((model, tile) for model in models for tile in tiles_for(model.view, machine)),
        key=lambda option: _rough_cycles(*option),
    )
    ranked[:8] = sorted(ranked[:8], key=lambda x: x[0].best_block(x[1], x[0].depths))
    model = models[choices.pick("product", models.index(ranked[0][0]), range(len(models)))]
    tiles = [tile for other, tile in ranked if other is model]
    rows = choices.pick("tile-rows", tiles[0].rows, (tile.rows for tile in tiles))
    by_columns = {tile.columns: tile for tile in tiles if tile.rows == rows}
    tile = by_columns[choices.pick("tile-columns", next(iter(by_columns)), by_columns)]

    *_, depth = model.best_block(tile, model.depths)
    depths = [model.depths[0] // 2 + 1, *model.depths, min(2 * model.depths[-1], model.depth)]
    depth = choices.pick("block-depth", depth, depths, _ANY_SIZE)
    _, rows, columns, _ = model.best_block(tile, [depth])
    rows = choices.pick("block-rows", rows, model.row_options(tile), _ANY_SIZE)
    column_options = model.column_options(tile, depth // 2 + 1)
    columns = choices.pick("block-columns", columns, column_options, _ANY_SIZE)
    rows, columns = _even(rows, rows, tile.rows), _even(columns, columns, model.column_step(tile))
    return Tiling(model.view, tile, rows, columns, depth), model


def _rough_cycles(model: Model, tile: Tile) -> float:
    return model.cycles(tile, min(model.height, _MOST_BLOCK_ROWS), model.width, model.depths[-1])
