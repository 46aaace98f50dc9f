"""This module multiplies two tiles in shared memory, into accumulators spread over the threads.

`BlockMma` is the interface of such a matrix multiply-accumulate (MMA). `SimtMma` implements it with
plain multiply-adds, and `tensor_cores.py` with a warp's or a warp group's instructions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from refc.codegen.builder import Variable
from refc.codegen.schedules.gpu.access.vectorization import load_vector
from refc.codegen.schedules.gpu.contraction.layouts import Layout, SharedTile
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.rounding import floor_power_of_two, log2
from refc.dialects.core.types import ElementType
from refc.dialects.scalar.expression import Index, Scalar, constant, fma

T = TypeVar("T")
MOST_PADDING = 16  # No MMA's `row_padding` is greater.
_MOST_UNROLLED = 1024  # The loop over a tile's depth has at most so many multiply-adds in its body.


class Fragment(NamedTuple):
    """Some of a thread's accumulators, for neighbouring columns of one row."""

    row: Index
    column: Index
    sums: list[Variable]


class BlockMma(ABC):
    """A workgroup's product. Side 0 is the left operand, and side 1 the right one."""

    in_flight: ClassVar[int] = 0  # So many products may still run while the next begins.

    fragments: list[Fragment]
    row_partners: list[int]  # Xored into a thread's number, these give the others in its rows.
    row_padding: int  # Rows of staged results need it, for fragments to be stored without conflict.

    def __init__(self, dispatch: GpuDispatch, layouts: Sequence[Layout]) -> None:
        self.dispatch, self.b = dispatch, dispatch.b
        self.sizes = [layout.extents[0] for layout in layouts]

    @property
    def sums(self) -> list[Variable]:
        return [total for fragment in self.fragments for total in fragment.sums]

    def new_sums(self, count: int, type: ElementType) -> list[Variable]:
        return [self.b.variable(constant(0, type), "sum") for _ in range(count)]

    def clear(self) -> None:
        for total in self.sums:
            total.set(constant(0, total.get().type))

    def barrier(self) -> None:
        """Lets `multiply` see what all threads have stored in the tiles."""
        self.dispatch.barrier()

    @abstractmethod
    def multiply(self, left: SharedTile, right: SharedTile, overwrites: bool = False) -> None:
        """Starts to add the product to the sums, or with `overwrites` to set them to it."""

    def multiply_while(
        self, load: Callable[[], T], left: SharedTile, right: SharedTile, overwrites: bool = False
    ) -> T:
        """Overlaps a product with some loads, by starting first whichever runs asynchronously."""
        if self.in_flight:
            self.multiply(left, right, overwrites)
            return load()
        result = load()
        self.multiply(left, right, overwrites)
        return result

    def wait(self, pending: int = 0) -> None:
        """Waits for all products but the last `pending`, so that their tiles may be overwritten.

        The sums may be used only once none is pending.
        """
        return


class SimtMma(BlockMma):
    """The threads form a grid, and each sums a small register tile by plain multiply-adds."""

    def __init__(
        self, dispatch: GpuDispatch, layouts: Sequence[Layout], grid: Sequence[int]
    ) -> None:
        super().__init__(dispatch, layouts)
        self.grid, thread = grid, dispatch.thread
        self.counts = [size // threads for size, threads in zip(self.sizes, grid, strict=True)]
        # A thread takes neighbouring rows or columns only if one load gives them.
        self.widths = [
            1 if layout.is_k_major else _dividing_power_of_two(count, layout.chunk)
            for layout, count in zip(layouts, self.counts, strict=True)
        ]
        # Two threads side by side share columns, and the next two their rows, since shared memory
        # serves wide loads twice as fast if they come in such pairs.
        pair, along = min(grid[0], 2), grid[1]
        self.places = thread // (pair * along) * pair + thread % pair, thread // pair % along
        self.row_partners = [pair << n for n in range(log2(along))]
        self.row_padding, width = MOST_PADDING // self.widths[0], self.widths[1]
        element = layouts[0].element
        self.fragments = [
            Fragment(self._across(0, row), self._across(1, column), self.new_sums(width, element))
            for row in range(self.counts[0])
            for column in range(0, self.counts[1], width)
        ]

    def multiply(self, left: SharedTile, right: SharedTile, overwrites: bool = False) -> None:
        if overwrites:
            self.clear()
        sums, chunk = self.sums, left.layout.chunk
        chunks = left.layout.extents[1] // chunk
        # It is unrolled far, as PoCL puts a barrier in a loop, and spills every sum on each trip.
        unrolled = chunk * _dividing_power_of_two(chunks, _MOST_UNROLLED // chunk // len(sums))
        with self.b.loop("step", 0, chunks * chunk, unrolled) as first:
            for k in (first + n for n in range(0, unrolled, chunk)):
                steps = zip(self._load(0, left, k), self._load(1, right, k), strict=True)
                for lefts, rights in steps:
                    outer_product = ((x, y) for x in lefts for y in rights)
                    for total, pair in zip(sums, outer_product, strict=True):
                        total.set(fma(*pair, total.get()))

    def _across(self, side: int, n: int) -> Index:
        """Returns the tile's row or column that is this thread's nth."""
        width = self.widths[side]
        return (n // width * self.grid[side] + self.places[side]) * width + n % width

    def _load(self, side: int, tile: SharedTile, k: Index) -> list[Sequence[Scalar]]:
        """Loads the operand at this thread's rows or columns, for each step of a chunk from `k`."""
        b, chunk, width = self.b, tile.layout.chunk, self.widths[side]
        starts = [self._across(side, n) for n in range(0, self.counts[side], width)]
        if tile.layout.is_k_major:
            lines = [load_vector(b, tile.memory, tile.slot(at, k), chunk) for at in starts]
            return list(zip(*lines, strict=True))
        slots = [[tile.slot(at, k + n) for at in starts] for n in range(chunk)]
        return [
            [x for at in line for x in load_vector(b, tile.memory, at, width)] for line in slots
        ]


def _dividing_power_of_two(number: int, most: int) -> int:
    """Returns the largest power of two, up to `most`, that divides the number."""
    return min(number & -number, floor_power_of_two(most))
