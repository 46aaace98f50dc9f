"""This module chooses the register tiles and the blocks of attention."""

from typing import NamedTuple

from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import divide_up, estimated_size, points_in, size_of
from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import Index, ceil_div, maximum, minimum, nodes, select
from refc.lowering.analysis.softmax import Softmax

_PANEL_VECTORS = (2, 1, 4)  # The first is the default, with which a step's loads keep pace.
_TILE_ROWS = range(8, 3, -1)  # With fewer rows, each multiply-add would wait for the last.
_BLOCK_KEYS = 128  # A panel's scores for so many keys stay in the L1 cache.
_BLOCK_QUERIES = 512  # So many queries repay the copying of a block of keys and values.
_RUNS_IF_UNEVEN = 4  # With so many runs of panels each, threads even out their loads.
_MIN_KEYS_TO_SKIP = 48  # With fewer keys, finding the masked ones costs more than it saves.
_SOFTMAX_CYCLES = 8  # The softmax takes this long for a vector of scores.


class Tiling(NamedTuple):
    lanes: int
    width: int  # A panel has so many queries.
    key_rows: int  # A register tile of the first product has so many keys.
    column_rows: int  # A register tile of the second product has so many columns of the result.
    block_queries: int  # A unit of work has at most so many queries.
    block_keys: int
    runs: Index  # The panels of all heads are cut into so many runs, which threads share.
    has_fma: bool
    may_skip: bool
    run_cycles: Index

    @property
    def spare_rows(self) -> int:
        """A partial tile or a transposed square spills into at most so many rows of a panel."""
        return max(self.lanes, self.key_rows, self.column_rows)


def choose_tiling(dispatch: CpuDispatch, softmax: Softmax, feature: Index, column: Index) -> Tiling:
    machine, pick = dispatch.machine, dispatch.choices.pick
    *batch, query = softmax.scores.rows
    lanes, queries, keys = machine.lanes(F32), estimated_size(query), estimated_size(softmax.key)
    # Each row of a tile takes a register for each vector, as does a row of the panel.
    spare = machine.vector_registers - 1
    widths = [n * lanes for n in _PANEL_VECTORS if n * (_TILE_ROWS[-1] + 1) <= spare]
    width = pick("tile-columns", lanes if queries <= lanes else widths[0], widths)
    heights = [n for n in _TILE_ROWS if (n + 1) * width // lanes <= spare]

    def rows_for(size: int) -> int:
        """Returns the tallest tile among those that pad `size` least, by the cost of a step."""
        return min(heights, key=lambda rows: divide_up(size, rows) * (rows + 0.5))

    most_keys = pick("block-depth", _BLOCK_KEYS, (32, 64, 128, 256), range(1, 4097))
    key_rows = rows_for(min(keys, most_keys))
    block_keys = _even_part(softmax.key, most_keys, key_rows)
    most_queries = pick("block-rows", _BLOCK_QUERIES, (32, 64, 128, 256, 512), range(1, 4097))
    block_queries = _even_part(query, most_queries, width)
    heads, may_skip = points_in(batch), keys >= _MIN_KEYS_TO_SKIP and _may_mask(softmax)
    panels = heads * ceil_div(size_of(query), width)

    def default_runs(threads: Index) -> Index:
        # A causal mask gives a head's last panels the most work, which matters if heads are few.
        least = select(heads < 2 * threads, _RUNS_IF_UNEVEN, 1) if may_skip else 1
        return maximum(ceil_div(panels, threads * (block_queries // width)), least)

    runs = dispatch.threads * dispatch.pick_for_threads("parts", default_runs, (1, 2, 4, 8))
    runs = maximum(minimum(runs, panels), 1)
    vectors = panels * (width // lanes) * size_of(softmax.key) // runs
    cycles = vectors * ((size_of(feature) + size_of(column)) // 2 + _SOFTMAX_CYCLES)
    tiles = key_rows, rows_for(estimated_size(column))
    return Tiling(
        lanes, width, *tiles, block_queries, block_keys, runs, machine.has_fma, may_skip, cycles
    )


def _even_part(loop: Index, most: int, step: int) -> int:
    """Returns the size of blocks of about `most` that split a loop evenly, in whole `step`s."""
    size = size_of(loop).known or most
    return divide_up(size, divide_up(size, most) * step) * step


def _may_mask(softmax: Softmax) -> bool:
    """Returns whether a logit depends on its key in some way other than by its score."""
    return softmax.key in nodes([softmax.logit])
