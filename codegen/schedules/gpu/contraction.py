"""The schedule for matmuls and convolutions: a workgroup for each block of results.

It takes the sum a block of steps at a time. While it multiplies one block of each factor in shared
memory, the next few are on their way there. Where there are too few blocks of results to fill a
GPU, several workgroups each take a piece of the sum, and a second round adds the pieces up.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from refc.codegen.machine import Gpu
from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu import tiling_choice
from refc.codegen.schedules.gpu.accesses import load_run, store_run
from refc.codegen.schedules.gpu.blocks import Block
from refc.codegen.schedules.gpu.factors import (
    Factor,
    Fetch,
    await_all_but,
    commit,
)
from refc.codegen.schedules.gpu.results import Results, staging_bytes
from refc.codegen.schedules.gpu.runs import Runs, contiguous_last, streamed
from refc.codegen.schedules.gpu.tensor_tiles import tile_on
from refc.codegen.schedules.gpu.tiles import InRegisters, Tile
from refc.codegen.schedules.gpu.tiling import Tiling
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.codegen.schedules.sizes import estimated_points, points_in
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import Value
from refc.dialects.kernel.tensor_cores import SWIZZLE_BYTES
from refc.dialects.linalg.nest import contraction_factors
from refc.dialects.scalar.expression import (
    ONE,
    TRUE,
    ZERO,
    Apply,
    Index,
    Scalar,
    ceil_div,
    clamp,
    constant,
    loops_in,
    maximum,
    minimum,
    nodes,
    product,
    select,
)
from refc.dialects.scalar.indices import unravel

FEWEST_THREADS = 256
_THINNEST = 5  # with fewer rows or columns, it is a matrix-vector product
TYPICAL_SIZE = 2048  # of a dynamic size. A smaller one takes little time in any case.
_STEPS_A_STORE = 12
_MOST_ROWS_TOGETHER = 16  # blocks


class Product(NamedTuple):
    factors: tuple[Factor, Factor]
    batch: tuple[Index, ...]


def choose(body: Body, gpu: Gpu) -> Product | None:
    factors = contraction_factors(body.steps, body.ordered)
    if not factors or not body.ordered or factors[0].type.bits < 32 or gpu.threads < FEWEST_THREADS:
        return None
    order = contiguous_last(body.parallel, [store.place for store in body.stores])
    own = [loops_in(x) - loops_in(y) for x, y in (factors, factors[::-1])]
    if loops_in(order[-1]) <= own[0]:  # the columns should lie together in the results
        factors, own = factors[::-1], own[::-1]
    rows, columns = (tuple(x for x in order if loops_in(x) <= positions) for positions in own)
    height, width, depth = map(estimated_points, (rows, columns, body.ordered))
    if min(height, width) < _THINNEST or depth == 0:
        return None
    left, right = (
        Factor(factors[0], (rows, body.ordered)),
        Factor(factors[1], (columns, body.ordered)),
    )
    return Product((left, right), tuple(loop for loop in order if loop not in rows + columns))


def shared_pool(groups: Workgroups, factor: Factor, size: int, is_swizzled: bool) -> Value:
    """`size` bytes, for the blocks at first and then for the results."""
    element, alignment = factor.value.type, {"alignment": SWIZZLE_BYTES} if is_swizzled else {}
    return groups.shared(element, size // element.bytes, "blocks", **alignment)


def emit(groups: Workgroups, body: Body, view: Product) -> None:
    b, across = groups.b, [factor.loops[0] for factor in view.factors]
    totals = [points_in(loops) for loops in (view.batch, *across, body.ordered)]
    rows, columns, depth = (total.known or TYPICAL_SIZE for total in totals[1:])
    copies, epilogue = estimated_points(view.batch), _weight_of(body)
    extents = tiling_choice.Extents(copies, rows, columns, depth, epilogue)
    tiling = tiling_choice.choose(groups.gpu, view.factors, extents, groups.choices)
    groups.threads, groups.resident = tiling.threads, tiling.resident
    tile: Tile
    if tiling.multiplier:
        tile = tile_on(groups, tiling.multiplier, tiling.layouts, tiling.grid)
    else:
        tile = InRegisters(groups, tiling.layouts, tiling.grid)

    counts = [totals[0], *map(ceil_div, totals[1:3], tile.sizes)]
    blocks, steps = product(counts), ceil_div(totals[3], tiling.depth)
    pieces = constant(tiling.pieces)
    if blocks.known is None:  # how many there will be says how far they must be split
        most = clamp(steps // 4, 1, 32)
        pieces = clamp(constant(tiling_choice.MULTIPROCESSORS) // maximum(blocks, 1), 1, most)
    groups.need_tasks(blocks * pieces)
    piece, number = ZERO, groups.task
    if pieces is not ONE:
        piece, number = (b.named(x, "i") for x in unravel(number, [pieces, maximum(blocks, 1)]))
    batch, *place = _place_of(number, counts)
    origin = [b.named(n, "block") * size for n, size in zip(place, tile.sizes, strict=True)]
    [point] = Runs(view.batch).at(Point(b), batch)

    results = Results(tile, body, point, across, origin, is_partial=pieces is not ONE)
    room = max(
        tiling.stages * tiling.stage_bytes, min(staging_bytes(tile.sizes, results.type), 16 << 10)
    )
    memory = shared_pool(groups, tiling.factors[0], room, tiling.multiplier is not None)
    works = (blocks > 0) & (TRUE if pieces is ONE else groups.round.eq(0))
    share = ceil_div(steps, pieces)
    count = b.named(select(works, clamp(steps - piece * share, 0, share), 0), "blocks")
    fetches = [Fetch(groups, factor, point) for factor in tiling.factors]
    _multiply(tile, tiling, fetches, memory, origin, piece * share, count)
    if pieces is ONE:
        results.share_out(memory, room, works, results.store)
    else:
        _add_up_pieces(results, memory, room, works, (piece, pieces), (number, blocks))


def _weight_of(body: Body) -> float:
    """How many times as long as a plain store the epilogue takes."""
    steps = sum(isinstance(node, Apply) and node.type.is_float for node in nodes(body.stored))
    return len(streamed(body.stored)) + steps / _STEPS_A_STORE


def _place_of(number: Index, counts: Sequence[Index]) -> list[Index]:
    """Workgroups that run at one time should share both factors, so they cover a squarish area."""
    batches, rows, columns = (maximum(count, 1) for count in counts)
    together = max(n for n in range(1, _MOST_ROWS_TOGETHER + 1) if (rows.known or 1) % n == 0)
    sizes = [batches, rows // together, columns, constant(together)]
    index = iter(unravel(number, [size for size in sizes if size is not ONE]))
    batch, group, column, row = (ZERO if size is ONE else next(index) for size in sizes)
    return [batch, group * together + row, column]


def _multiply(
    tile: Tile,
    tiling: Tiling,
    fetches: Sequence[Fetch],
    memory: Value,
    origin: Sequence[Index],
    first: Index,
    count: Index,
) -> None:
    """Sums over `count` blocks. The stages of shared memory are a ring."""
    groups, b, (left, right) = tile.groups, tile.b, tiling.layouts
    ahead = tiling.stages - 1 - tile.lag

    def stage(block: Index) -> list[Block]:
        start = b.named(block % tiling.stages, "stage") * (left.count + right.count)
        return [Block(left, memory, start), Block(right, memory, start + left.count)]

    def start(block: Index) -> list[Callable[[], None]]:
        pending = []
        for fetch, target, at in zip(fetches, stage(block), origin, strict=True):
            held = block if fetch.is_async else minimum(block, count - 1)
            pending.append(
                fetch.start_if(block < count, target, [at, (first + held) * tiling.depth])
            )
        commit(groups, fetches)
        return pending

    with b.when(count > 0), b.loop("block", 0, ahead) as block:
        for finish in start(block):
            finish()
    with b.loop("block", 0, count) as block:
        await_all_but(groups, fetches, ahead - 1)
        tile.barrier()
        for finish in tile.multiply_during(partial(start, block + ahead), stage(block)):
            finish()
        tile.await_earlier()
    tile.take_back()


def _add_up_pieces(
    results: Results,
    memory: Value,
    room: int,
    works: Scalar,
    pieces_at: tuple[Index, Index],
    blocks_at: tuple[Index, Index],
) -> None:
    """The first round leaves each piece in scratch memory, and in the second all share the adding.

    Each of the two pairs is this workgroup's number, and how many there are.
    """
    (piece, pieces), (number, blocks) = pieces_at, blocks_at
    groups, b, length = results.tile.groups, results.tile.b, results.length
    is_split, size = pieces > 1, results.count * length
    groups.rounds = select(is_split, constant(2), 1)
    partials = groups.scratch(results.type, select(is_split, pieces * blocks, 0) * size, "partial")

    def slot(piece: Index, run: Index) -> Index:
        return (number * pieces + piece) * size + run * length

    def keep(run: Index, sums: list[Scalar]) -> None:
        with b.when(is_split):
            store_run(b, partials, slot(piece, run), sums)
        if is_split is not TRUE:
            with b.when(~is_split):
                results.store(run, sums)

    results.share_out(memory, room, works, keep)
    own, stride = piece * groups.threads + groups.thread, pieces * groups.threads
    with (
        b.when((blocks > 0) & groups.round.eq(1)),
        groups.each("run", constant(results.count), own, stride) as run,
        b.when(results.exists(run)),
    ):
        totals = [b.variable(x, "total") for x in load_run(b, partials, slot(ZERO, run), length)]
        with b.loop("piece", 1, pieces) as other:
            for total, x in zip(
                totals, load_run(b, partials, slot(other, run), length), strict=True
            ):
                total.set(total.get() + x)
        results.store(run, [total.get() for total in totals])
