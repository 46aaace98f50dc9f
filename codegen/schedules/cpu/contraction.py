"""This schedule runs matmuls and convolutions as a blocked GEMM, in the manner of BLIS.

Plain loops load two numbers for every multiply-add, and so wait on memory. Here the loops are tiled
for the caches and then for the registers, so that each number that is loaded is used many times.
`gemm/` holds the parts, and this file the loops around them:

    for i, j:                         for each block of MC x NC results:        # distributed
      for k:                            for each block of KC steps:
        c += a[i, k] * b[k, j]  ->        pack KC x NC of b into panels of NR columns
      y[i, j] = epilogue(c)               for each strip of MR rows:
                                            for each panel:
                                              microkernel, prefetching the next block
                                              in the last block: y[strip, panel] = epilogue(sums)
"""

from dataclasses import replace

from refc.codegen.schedules.body import elements_in
from refc.codegen.schedules.cpu.gemm.macrokernel import Macrokernel, Prefetcher
from refc.codegen.schedules.cpu.gemm.microkernel import Tile
from refc.codegen.schedules.cpu.gemm.operand_costs import result_cycles
from refc.codegen.schedules.cpu.gemm.packing import Block
from refc.codegen.schedules.cpu.gemm.tiling import Tiling, choose_tiling, even_part
from refc.codegen.schedules.cpu.gemm.views import Gemm, gemm_views
from refc.codegen.schedules.cpu.gemm.words import in_words
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vectorizations
from refc.codegen.schedules.dispatch import CACHE_LINE
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import (
    estimated_points,
    is_multiple,
    points_in,
    round_up,
    size_of,
    tile_size,
)
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Index,
    ceil_div,
    clamp,
    constant,
    maximum,
    minimum,
    product,
    select,
)
from refc.dialects.scalar.indices import ravel, unravel
from refc.lowering.analysis.estimates import estimate

_MIN_PREFETCHED_BYTES = 1 << 16  # A smaller right factor is likely to be in the cache already.
# A thread that takes over another's task finds neither factor in its cache, so that must be long.
_SPARE_TASK_CYCLES = 50_000
# An inlined microkernel finishes its sums in registers, but takes longer to compile. It is for sums
# of up to so many steps, and epilogues of up to so many cycles for a vector.
_MAX_INLINED_DEPTH, _MAX_INLINED_CYCLES = 256, 12
_FIXED_POINT = 64  # The cycles of one result are counted in so many parts.


def match(dispatch: CpuDispatch) -> Tiling | None:
    machine, choices = dispatch.machine, dispatch.choices
    views = list(gemm_views(dispatch.body, machine, dispatch.constants, choices.uses))
    is_serial = dispatch.threads is ONE
    if (words := in_words(dispatch)) and dispatch.choices.uses("dot-instructions"):
        body, dot = words
        own = gemm_views(body, dispatch.machine, (), dispatch.choices.uses)
        views += (replace(view, dot=dot) for view in own)
    return choose_tiling(views, machine, choices, is_serial) if views else None


def beats_plain_loops(dispatch: CpuDispatch, tiling: Tiling) -> bool:
    return tiling.total_cycles < vectorizations(dispatch.body, dispatch.machine)[0].cycles


def emit(dispatch: CpuDispatch, tiling: Tiling) -> None:
    gemm, (rows, columns) = tiling.gemm, _block_sizes(tiling, dispatch.threads)
    counts = [*map(size_of, gemm.batch), ceil_div(gemm.height, rows), ceil_div(gemm.width, columns)]
    results = estimated_points(gemm.body.parallel)
    cycles = rows * columns * round(tiling.total_cycles * _FIXED_POINT / results) // _FIXED_POINT
    unit = _Unit(dispatch, tiling, counts, rows, columns)
    with dispatch.distribute(counts, cycles, _SPARE_TASK_CYCLES) as index:
        unit.emit(index)


def _block_sizes(tiling: Tiling, threads: Index) -> tuple[Index, Index]:
    """Returns the rows and the columns of a block, for the threads and sizes of this call."""
    gemm, tile = tiling.gemm, tiling.tile
    *fewer, (_, last) = tiling.blocks.items()
    rows, columns = constant(last.rows), constant(last.columns)
    for most, block in reversed(fewer):
        rows = select(threads <= most, block.rows, rows)
        columns = select(threads <= most, block.columns, columns)
    if gemm.height.known is None:
        parts = maximum(ceil_div(gemm.height, rows), 1)
        rows = round_up(maximum(ceil_div(gemm.height, parts), 1), tile.rows)
    if points_in(gemm.body.parallel).known is None and not gemm.has_lines:
        # With fewer results than the cost model took there to be, threads could lack a unit.
        others = maximum(points_in(gemm.batch) * ceil_div(gemm.height, rows), 1)
        share = ceil_div(gemm.width, ceil_div(threads, others))
        columns = clamp(round_up(share, tile.columns), tile.columns, columns)
    return rows, columns


def _inlines(dispatch: CpuDispatch, gemm: Gemm, tile: Tile) -> bool:
    """Returns whether to inline the microkernel, and so to finish its sums in registers."""
    has_static_tiles = is_multiple(gemm.width, tile.columns) or (gemm.width <= tile.columns) is TRUE
    if gemm.has_lines or gemm.by_dots or not (has_static_tiles and gemm.has_dense_epilogue):
        return False
    is_short = estimated_points(gemm.depth) <= _MAX_INLINED_DEPTH
    is_light = result_cycles(gemm) * gemm.lanes <= _MAX_INLINED_CYCLES
    return dispatch.choices.uses("inline-tiles", is_short and is_light)


class _Unit:
    """Emits one unit of work, a block of results. The units form a grid of the shape `counts`."""

    def __init__(
        self,
        dispatch: CpuDispatch,
        tiling: Tiling,
        counts: list[Index],
        rows: Index,
        columns: Index,
    ) -> None:
        gemm, tile, block = tiling.gemm, tiling.tile, next(iter(tiling.blocks.values()))
        self.dispatch, self.b, self.gemm, self.tile = dispatch, dispatch.b, gemm, tile
        self.counts, self.rows, self.columns = counts, rows, columns

        # A block of the depth is a part of one tap's steps, or several whole taps. If the right
        # factor has its taps within its steps, it is a part of the steps of all taps.
        self.taps = estimate(gemm.taps) if gemm.flat_right else 1
        most = max(block.depth // self.taps, gemm.lanes if gemm.by_dots else 1)
        steps = gemm.steps.known or most
        self.steps = min(even_part(steps, most, min(most, gemm.lanes)), steps)
        if self.steps == gemm.steps.known and not gemm.flat_right:
            self.taps = even_part(estimate(gemm.taps), block.depth // self.steps)
        # An empty sum still has one block, so that its results are written.
        self.step_blocks = maximum(ceil_div(gemm.steps, self.steps), 1)
        self.depth_blocks = self.step_blocks * maximum(ceil_div(gemm.taps, self.taps), 1)
        # With one block of the depth, a strip is finished at once, and the next reuses its sums.
        self.keeps_sums = self.depth_blocks.known != 1 or gemm.turns_results
        largest = [constant(max(sizes)) for sizes in zip(*tiling.blocks.values(), strict=True)]
        kept_rows = largest[0] if self.keeps_sums else constant(tile.rows)
        limits = kept_rows, constant(self.steps * self.taps), largest[1]

        right_bytes = estimated_points(gemm.batch + gemm.depth + gemm.columns) * tile.element.bytes
        # One strip reads a small matrix in place faster than prefetches could run ahead of it.
        is_one_pass = gemm.right_stride(tile) and estimated_points(gemm.rows) <= tile.rows
        least = dispatch.machine.cache_bytes // 2 if is_one_pass else _MIN_PREFETCHED_BYTES
        self.prefetches = dispatch.choices.uses("prefetch", right_bytes > least)
        # All the strips together must fetch the cache lines of one step of a panel.
        self.rate = tile.columns * tile.element.bytes * tile.rows // (CACHE_LINE * block.rows) + 1
        # The only block of a fixed right factor is still packed when the same code runs again.
        is_whole = product([*counts, self.depth_blocks]) is ONE
        self.is_packed = dispatch.has_seen(gemm.right) if is_whole else FALSE
        is_inlined = not self.keeps_sums and _inlines(dispatch, gemm, tile)
        self.macrokernel = Macrokernel(dispatch, gemm, tile, *limits, is_inlined)

    def emit(self, index: list[Index]) -> None:
        b, gemm, tile, macrokernel = self.b, self.gemm, self.tile, self.macrokernel
        *batch, row_block, column_block = index
        point = Point(b).at(gemm.batch, batch)
        rows = self._span("row", row_block, self.rows, gemm.height)
        strips = ceil_div(rows.size, tile.rows)
        with b.loop("block", 0, self.depth_blocks) as number:
            block = self._block(column_block, number)
            with b.when(~self.is_packed):
                macrokernel.right.pack(point, block)
            prefetcher = self._prefetcher([*index, number], block, strips)
            with b.loop("strip", 0, strips) as n:
                first, is_whole = n * tile.rows, is_multiple(gemm.height, tile.rows)
                size = constant(tile.rows) if is_whole else minimum(tile.rows, rows.size - first)
                strip = Span(rows.start + first, b.named(size, "strip_rows"))
                sums_row = first if self.keeps_sums else ZERO
                macrokernel.multiply(
                    point,
                    strip,
                    block,
                    adds=number > 0,
                    sums_row=sums_row,
                    prefetcher=prefetcher,
                    strip_number=n,
                    finishes=number.eq(self.depth_blocks - 1),
                )
        if gemm.turns_results:
            columns = self._span("column", column_block, self.columns, gemm.width)
            macrokernel.results.store_turned(point, rows, columns)

    def _span(self, name: str, number: Index, step: Index, size: Index) -> Span:
        """Returns tile `number` of a loop of `size` that is tiled by `step`."""
        if (size <= step) is TRUE:
            return Span(ZERO, size)
        start = self.b.named(number * step, f"first_{name}")
        return Span(start, self.b.named(tile_size(size, start, step), f"{name}s"))

    def _block(self, column_block: Index, number: Index) -> Block:
        gemm, tap_block, step_block = self.gemm, ZERO, number
        if gemm.taps.known != 1:
            tap_block, step_block = number // self.step_blocks, number % self.step_blocks
        return Block(
            self._span("column", column_block, self.columns, gemm.width),
            self._span("tap", tap_block, constant(self.taps), gemm.taps),
            self._span("step", step_block, constant(self.steps), gemm.steps),
        )

    def _prefetcher(self, index: list[Index], block: Block, strips: Index) -> Prefetcher | None:
        """Returns a prefetcher for what follows `block`, whose unit and number are `index`."""
        if not self.prefetches:
            return None
        tile, counts = self.tile, [*self.counts, self.depth_blocks]
        following, distance = ravel(index, counts) + 1, ZERO
        turn, pointers = self.dispatch.next_turn, [x.pointer for x in elements_in(self.gemm.right)]
        if turn and turn.pointer in pointers:
            start, stop = (unit * self.depth_blocks for unit in self.dispatch.share)
            distance = select(following.eq(stop), turn.distance, 0)
            following = select(following.eq(stop) & turn.repeats_share, start, following)
        following = minimum(following, product(counts) - 1)
        *batch, _, column_block, number = unravel(following, counts)
        point = Point(self.b).at(self.gemm.batch, batch)
        footprint = self.macrokernel.right.footprint(point, self._block(column_block, number))
        if footprint and distance is not ZERO:
            footprint = footprint._replace(start=self.b.offset(footprint.start, distance))
        calls = strips * ceil_div(block.columns.size, tile.columns)
        return footprint and Prefetcher(self.b, footprint, calls, block.depth, self.rate)


SCHEDULE = Schedule(
    DispatchKind.NEST,
    match,
    emit,
    switch="register-tiles",
    inner_switches=(
        "prefetch",
        "indirection",
        "dot-products",
        "unpacked-panels",
        "dot-instructions",
        "inline-tiles",
        "turned-squares",
    ),
    is_profitable=beats_plain_loops,
)
