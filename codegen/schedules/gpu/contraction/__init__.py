"""Gives each workgroup a tile of a matmul's or a convolution's results, as a CUTLASS GEMM does.

Every element of an operand is used by many results, so tiles of both operands go through shared
memory, where all threads reuse them. The next tiles are on their way while one pair is multiplied:

    for m, n:                           each workgroup, at (m0, n0):
      for k:                      ->      for k0 in 0..K step depth:                # the mainloop
        c[m, n] += a[m, k] * b[k, n]        start to load later tiles of a and b    # operands.py
                                            sums += a_tile(k0) @ b_tile(k0)         # mma.py
                                          c[m0.., n0..] = epilogue(sums)            # epilogue.py

With too few tiles to fill a GPU, several workgroups each take a part of the sum, and a second round
adds the parts up (split-K). `cost_model.py` chooses among the tilings that `tiling.py` lists.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu.access.coalescing import contiguous_last, dominant_accesses
from refc.codegen.schedules.gpu.access.distribution import CyclicDistribution
from refc.codegen.schedules.gpu.access.vectorization import load_vector, store_vector
from refc.codegen.schedules.gpu.contraction.cost_model import Problem, choose_tiling
from refc.codegen.schedules.gpu.contraction.epilogue import Epilogue, staging_bytes
from refc.codegen.schedules.gpu.contraction.layouts import SharedTile
from refc.codegen.schedules.gpu.contraction.mma import BlockMma
from refc.codegen.schedules.gpu.contraction.operands import (
    MatrixOperand,
    TileLoader,
    commit_copies,
    wait_for_copies,
)
from refc.codegen.schedules.gpu.contraction.tiling import Tiling
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import MULTIPROCESSORS
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, points_in
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import Value
from refc.dialects.flow import DispatchKind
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

LARGE_SIZE = 2048  # Tiles are chosen as if a dynamic size were this. A small one is quick anyway.
_FEWEST_THREADS = 256  # The tilings need a device whose workgroups may have so many.
_THINNEST = 5  # With fewer rows or columns, it is a matrix-vector product, and so a reduction.
_OPERATIONS_LIKE_A_STORE = 12  # In an epilogue, so many float operations cost as much as a store.
_MOST_TILES_IN_A_BAND = 16  # Workgroups go down a band of so many rows of tiles, and then across.
_STAGING_BYTES = 16 << 10  # The epilogue gets so much shared memory even if the operands need less.
# Under dynamic sizes, these bound the tiles of the sum in a split, and the number of splits.
_FEWEST_TILES_IN_A_SPLIT, _MOST_DYNAMIC_SPLITS = 4, 32


class Gemm(NamedTuple):
    """A contraction, seen as a batch of matrix products."""

    operands: tuple[MatrixOperand, MatrixOperand]
    batch: tuple[Index, ...]


def match(dispatch: GpuDispatch) -> Gemm | None:
    body = dispatch.body
    factors = contraction_factors(body.steps, body.ordered)
    if not factors or not body.ordered:
        return None
    if factors[0].type.bits < 32 or dispatch.gpu.threads < _FEWEST_THREADS:
        return None
    left, right = factors
    order = contiguous_last(body.parallel, [store.place for store in body.stores])
    if loops_in(order[-1]) <= loops_in(left) - loops_in(right):
        left, right = right, left  # The columns should be contiguous in the results.
    rows = tuple(x for x in order if loops_in(x) <= loops_in(left) - loops_in(right))
    columns = tuple(x for x in order if loops_in(x) <= loops_in(right) - loops_in(left))
    height, width, depth = map(estimated_points, (rows, columns, body.ordered))
    if min(height, width) < _THINNEST or depth == 0:
        return None
    operands = (
        MatrixOperand(left, (rows, body.ordered)),
        MatrixOperand(right, (columns, body.ordered)),
    )
    return Gemm(operands, tuple(loop for loop in order if loop not in rows + columns))


def emit(dispatch: GpuDispatch, gemm: Gemm) -> None:
    b, body, across = dispatch.b, dispatch.body, [operand.loops[0] for operand in gemm.operands]
    batches, rows, columns, depth = map(points_in, (gemm.batch, *across, body.ordered))
    m, n, k = (size.known or LARGE_SIZE for size in (rows, columns, depth))
    problem = Problem(estimated_points(gemm.batch), m, n, k, _epilogue_cost(body))
    tiling = choose_tiling(dispatch.gpu, gemm.operands, problem, dispatch.choices)
    dispatch.threads, dispatch.resident = tiling.threads, tiling.resident
    mma = tiling.block_mma(dispatch, tiling.layouts)

    counts = [batches, *map(ceil_div, (rows, columns), mma.sizes)]
    tiles, steps = product(counts), ceil_div(depth, tiling.depth)
    splits = constant(tiling.splits)
    if tiles.known is None:  # The number of tiles in a call decides how far they are split.
        most = clamp(steps // _FEWEST_TILES_IN_A_SPLIT, 1, _MOST_DYNAMIC_SPLITS)
        splits = clamp(constant(MULTIPROCESSORS) // maximum(tiles, 1), 1, most)
    dispatch.need_tasks(tiles * splits)
    split, tile = ZERO, dispatch.task
    if splits is not ONE:
        split, tile = (b.named(x, "i") for x in unravel(tile, [splits, maximum(tiles, 1)]))
    batch, *index = _rasterize(tile, counts)
    origin = [b.named(i, "block") * size for i, size in zip(index, mma.sizes, strict=True)]
    point = Point(b).at_position(gemm.batch, batch, "i")

    sum_type = body.steps[0].type
    staging = min(staging_bytes(mma.sizes, sum_type), _STAGING_BYTES)
    room = max(tiling.stages * tiling.stage_bytes, staging)
    memory = tiling.allocate(dispatch, room)
    is_active = (tiles > 0) & (TRUE if splits is ONE else dispatch.round.eq(0))
    share = ceil_div(steps, splits)
    count = b.named(select(is_active, clamp(steps - split * share, 0, share), 0), "blocks")
    loaders = [TileLoader(dispatch, operand, point) for operand in tiling.operands]
    _emit_mainloop(mma, tiling, loaders, memory, origin, split * share, count)
    epilogue = Epilogue(
        mma, body, point, across, origin, memory, room, is_active, splits is not ONE
    )
    if splits is ONE:
        epilogue.redistribute(epilogue.store)
    else:
        _emit_split_k(epilogue, split, splits, tile, tiles)


def _epilogue_cost(body: Body) -> float:
    """Estimates how many times as long as a plain store the epilogue takes."""
    operations = sum(isinstance(node, Apply) and node.type.is_float for node in nodes(body.stored))
    return len(dominant_accesses(body.stored)) + operations / _OPERATIONS_LIKE_A_STORE


def _rasterize(tile: Index, counts: Sequence[Index]) -> list[Index]:
    """Returns a tile's batch, row and column.

    Workgroups that run at one time cover a squarish area, so that they share both operands in the
    cache. CUTLASS calls this threadblock swizzling.
    """
    batches, rows, columns = (maximum(count, 1) for count in counts)
    height = max(n for n in range(1, _MOST_TILES_IN_A_BAND + 1) if (rows.known or 1) % n == 0)
    sizes = [batches, rows // height, columns, constant(height)]
    index = iter(unravel(tile, [size for size in sizes if size is not ONE]))
    batch, band, column, row = (ZERO if size is ONE else next(index) for size in sizes)
    return [batch, band * height + row, column]


def _emit_mainloop(
    mma: BlockMma,
    tiling: Tiling,
    loaders: Sequence[TileLoader],
    memory: Value,
    origin: Sequence[Index],
    first: Index,
    count: Index,
) -> None:
    """Sums over `count` tiles from `first`, in a software pipeline whose stages are a ring."""
    b, (left, right) = mma.b, tiling.layouts
    ahead = tiling.stages - 1 - mma.in_flight

    def stage(step: Index) -> tuple[SharedTile, SharedTile]:
        start = b.named(step % tiling.stages, "stage") * (left.count + right.count)
        return SharedTile(left, memory, start), SharedTile(right, memory, start + left.count)

    def start_loading(step: Index) -> list[Callable[[], None]]:
        pending = []
        for loader, tile, at in zip(loaders, stage(step), origin, strict=True):
            clamped = step if loader.is_async else minimum(step, count - 1)
            corner = [at, (first + clamped) * tiling.depth]
            pending.append(loader.start(tile, corner, step < count))
        commit_copies(loaders)
        return pending

    with b.when(count > 0), b.loop("block", 0, ahead) as step:
        for finish in start_loading(step):
            finish()
    with b.loop("block", 0, count) as step:
        wait_for_copies(loaders, ahead - 1)
        mma.barrier()
        for finish in mma.multiply_while(partial(start_loading, step + ahead), *stage(step)):
            finish()
        mma.wait(mma.in_flight)
    mma.wait()


def _emit_split_k(
    epilogue: Epilogue, split: Index, splits: Index, tile: Index, tiles: Index
) -> None:
    """Stores each split's sums in scratch memory. A second round adds them, in a fixed order."""
    dispatch, b, width = epilogue.mma.dispatch, epilogue.mma.b, epilogue.width
    is_split, size = splits > 1, epilogue.count * width
    dispatch.rounds = select(is_split, constant(2), 1)
    partials = dispatch.scratch(
        epilogue.type, select(is_split, splits * tiles, 0) * size, "partial"
    )

    def slot(split: Index, vector: Index) -> Index:
        return (tile * splits + split) * size + vector * width

    def keep(vector: Index, sums: Sequence[Scalar]) -> None:
        with b.when(is_split):
            store_vector(b, partials, slot(split, vector), sums)
        if is_split is not TRUE:
            with b.when(~is_split):
                epilogue.store(vector, sums)

    epilogue.redistribute(keep)
    # All the splits of a tile share the adding.
    first = split * dispatch.threads + dispatch.thread
    over_splits = CyclicDistribution(b, first, splits * dispatch.threads)
    with (
        b.when((tiles > 0) & dispatch.round.eq(1)),
        over_splits.loop("run", epilogue.count) as vector,
        b.when(epilogue.exists(vector)),
    ):
        totals = [
            b.variable(x, "total") for x in load_vector(b, partials, slot(ZERO, vector), width)
        ]
        with b.loop("piece", 1, splits) as other:
            sums = load_vector(b, partials, slot(other, vector), width)
            for total, x in zip(totals, sums, strict=True):
                total.set(total.get() + x)
        epilogue.store(vector, [total.get() for total in totals])


SCHEDULE = Schedule(DispatchKind.NEST, match, emit, switch="register-tiles")
