"""Chooses how a contraction is cut into tiles and blocks, by a simple model of its cost."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from refc.codegen.machine import Machine
from refc.codegen.schedules.body import Body, Element, elements_in, stride
from refc.codegen.schedules.dispatch import TASK_CYCLES, estimate, size_of
from refc.codegen.schedules.loops import cycles_of
from refc.codegen.schedules.microkernel import Tile
from refc.codegen.weights import Panels
from refc.dialects.core.op import Value
from refc.dialects.linalg.nest import contraction_factors
from refc.dialects.scalar.expression import TRUE, Index, Scalar, loops_in, nodes, product, terms_of

_MOST_DEPTH_BYTES = 2304  # of a left factor's row: a tile's rows should stay in the first cache
_STREAMED_DEPTH = 16
_MOST_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Product:
    """A contraction seen as a batch of matrix products: left[row, depth] * right[depth, column]."""

    left: Scalar
    right: Scalar
    batch: tuple[Index, ...]
    rows: tuple[Index, ...]
    column: Index
    depth: tuple[Index, ...]
    weights: Element | None = None  # the right factor, if it can be packed while compiling

    @property
    def height(self) -> Index:
        return product(map(size_of, self.rows))

    def is_matrix(self, factor: Scalar, loops: Sequence[Index]) -> bool:
        """Whether the factor already lies in memory with one stride for rows and one for depth."""
        if not isinstance(factor, Element) or factor.guard is not TRUE:
            return False
        is_strided = all(stride(factor.address, loop) is not None for loop in (*loops, *self.depth))
        return len(loops) <= 1 and len(self.depth) == 1 and is_strided


@dataclass(frozen=True)
class Tiling:
    product: Product
    tile: Tile
    block_rows: int  # one unit of parallel work computes a block of results
    block_columns: int
    block_depth: int  # of the innermost summed loop, taken at a time
    block_taps: int  # points of the other summed loops, taken at a time
    packs_left: bool
    packs_right: bool
    transposes_right: bool  # it lies along the depth in memory, so it is read so and then turned
    unit_cycles: int
    cycles: float  # an estimate for the whole contraction, on one thread

    @property
    def panels(self) -> Panels:
        """How the compiler must pack `weights`."""
        assert self.product.weights is not None
        loops = *self.product.depth, self.product.column
        terms, offset = terms_of(self.product.weights.address)
        sizes = tuple(estimate(size_of(loop)) for loop in loops)
        return Panels(sizes, tuple(terms[loop] for loop in loops), offset, self.tile.columns)


def choose(body: Body, machine: Machine, constants: Collection[Value]) -> Tiling | None:
    factors = contraction_factors(body.steps, body.ordered)
    sizes = [size_of(loop).known for loop in (*body.parallel, *body.ordered)]
    if not factors or 0 in sizes or factors[0].type.bits < 32:
        return None
    options = [
        tiling
        for view in _products(body, *factors, constants)
        for tile in _tiles(view, machine)
        for tiling in _tilings(body, view, tile, machine)
    ]
    return min(options, key=lambda tiling: _elapsed(tiling, machine), default=None)


def _products(
    body: Body, first: Scalar, second: Scalar, constants: Collection[Value]
) -> Iterator[Product]:
    """Any loop that only one factor depends on can supply the columns."""
    for left, right in ((first, second), (second, first)):
        in_left, in_right = loops_in(left), loops_in(right)
        rows = tuple(loop for loop in body.parallel if loops_in(loop) <= in_left - in_right)
        for column in body.parallel:
            if loops_in(column) <= in_right - in_left:
                batch = tuple(
                    loop for loop in body.parallel if loop is not column and loop not in rows
                )
                weights = _weights(body, right, left, (*body.ordered, column), constants)
                yield Product(left, right, batch, rows, column, body.ordered, weights)


def _weights(
    body: Body, factor: Scalar, other: Scalar, loops: Sequence[Index], constants: Collection[Value]
) -> Element | None:
    """The factor, if it is a plain read of a constant that nothing else in the kernel reads."""
    if not (isinstance(factor, Element) and factor.pointer in constants and factor.guard is TRUE):
        return None
    terms = terms_of(factor.address)[0]
    is_plain = set(terms) == set(loops) and min(terms.values()) > 0
    is_static = all(size_of(loop).known for loop in loops)
    reads = [x for x in elements_in(*body.roots) if x.pointer is factor.pointer]
    is_alone = reads == [factor] and all(factor not in nodes([x]) for x in (other, *body.stored))
    return factor if is_plain and is_static and is_alone else None


def _tiles(view: Product, machine: Machine) -> Iterator[Tile]:
    """Those whose sums fit in registers, beside a row of the right factor and one left element."""
    element = view.left.type
    for rows in range(1, min(estimate(view.height), 8) + 1):
        room = machine.vector_registers - 1
        most = room // (rows + 1) if rows > 1 else 8
        for vectors in {min(most, 8), *(n for n in (1, 2, 4) if n < most)}:
            yield Tile(element, rows, vectors, machine.lanes(element))


def _even(size: int, most: int, step: int = 1) -> int:
    """The size of equal parts of `size` that are multiples of `step`, and at most about `most`."""
    parts = -(-size // max(most, 1))
    return -(-size // (parts * step)) * step


def _tilings(body: Body, view: Product, tile: Tile, machine: Machine) -> Iterator[Tiling]:
    height, width = estimate(view.height), estimate(size_of(view.column))
    inner = size_of(view.depth[-1])
    taps = math.prod(estimate(size_of(loop)) for loop in view.depth[:-1])
    depth, lanes, item = estimate(inner) * taps, tile.lanes, tile.element.bytes
    batch = math.prod(estimate(size_of(loop)) for loop in view.batch)

    # A right factor that is used for just one strip of rows is not worth packing.
    is_streamed = (
        view.weights is None
        and (view.height.known or math.inf) <= tile.rows
        and view.is_matrix(view.right, [view.column])
        and stride(view.right.args[0], view.column) == 1
    )
    packs_left = not view.is_matrix(view.left, view.rows)
    most_depth = _STREAMED_DEPTH if is_streamed else _MOST_DEPTH_BYTES // item
    block_depth = _even(inner.known or most_depth, most_depth)
    block_taps = _even(taps, most_depth // block_depth) if block_depth == inner.known else 1

    # Cycles for one element of each factor, for one result, and for one step of the tile.
    left = (
        cycles_of([view.left], view.depth[-1], lanes) / min(lanes, estimate(inner)) * 1.5
        if packs_left
        else 0
    )
    left += 0.2
    as_it_lies = cycles_of([view.right], view.column, lanes) / lanes
    turned = (cycles_of([view.right], view.depth[-1], lanes) + 5) / min(lanes, estimate(inner))
    right = 0 if is_streamed else min(as_it_lies, turned) * 0.8 + 0.4
    packs_right = not is_streamed and view.weights is None
    right = right if view.weights is None else 0.2
    packing = packs_left, packs_right, packs_right and turned < as_it_lies
    result = cycles_of(body.stored, view.column, lanes) / lanes
    sums = tile.rows * tile.vectors
    step = (
        max(sums / 2, (tile.rows + tile.vectors) / 2 + 0.5, 4)
        + 0.1 * tile.rows
        + 0.25 * tile.vectors
    )
    step += (sums + 20) / (block_depth * block_taps)

    most_columns = machine.cache_bytes // 2 // item // (block_depth * block_taps)
    for row_parts in (1, 2, 3, 4, 6, 8, 16, 32):
        rows = _even(height, min(-(-height // row_parts), _MOST_BLOCK_ROWS), tile.rows)
        for column_parts in (1, 2, 3, 4, 6, 8, 12, 16, 32):
            columns = _even(width, min(-(-width // column_parts), most_columns), tile.columns)
            unit = depth * (
                rows * columns / (tile.rows * tile.columns) * step + rows * left + columns * right
            )
            unit += rows * (columns * result + 40) + 100
            units = batch * -(-height // rows) * -(-width // columns)
            blocks = rows, columns, block_depth, block_taps
            yield Tiling(view, tile, *blocks, *packing, round(unit), unit * units)


def _elapsed(tiling: Tiling, machine: Machine) -> float:
    """Threads finish together only if the units divide among them, and the more the better."""
    if tiling.cycles < 2 * TASK_CYCLES or machine.threads == 1:
        return tiling.cycles
    rounds = math.ceil(tiling.cycles / tiling.unit_cycles / machine.threads - 0.01)
    return (rounds + (0.05 if tiling.packs_right else 0)) * tiling.unit_cycles
