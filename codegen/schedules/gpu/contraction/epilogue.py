"""This module takes a tile's sums through shared memory to the ops that consume them.

Threads hold their sums in whatever pattern suits the MMA. Once the sums have been redistributed,
neighbouring threads have neighbouring vectors of results. So stores fill whole sectors, and the
consumers' code is emitted once, and not once for each accumulator.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu.access.coalescing import IterationSpace
from refc.codegen.schedules.gpu.access.vectorization import (
    inputs_of,
    load_vector,
    store_vector,
    store_vectorized,
)
from refc.codegen.schedules.gpu.contraction.layouts import index_divmod
from refc.codegen.schedules.gpu.contraction.mma import MOST_PADDING, BlockMma
from refc.codegen.schedules.gpu.hardware import VECTOR_BYTES
from refc.codegen.schedules.sizes import is_multiple, points_in, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects import kernel
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import TRUE, Index, Scalar, all_of, constant


def staging_bytes(sizes: Sequence[int], type: ElementType) -> int:
    """Returns the shared memory that all rows of a tile need to pass through at once."""
    rows, columns = sizes
    return rows * (columns + MOST_PADDING) * type.bytes


@dataclass(frozen=True)
class Epilogue:
    """The tile of `body`'s results at `origin`, as numbered vectors."""

    mma: BlockMma
    body: Body
    point: Point  # It binds the batch's loops.
    loops: Sequence[tuple[Index, ...]]  # These are the loops of the rows, and those of the columns.
    origin: Sequence[Index]
    memory: Value  # The sums are staged in `room` bytes of this shared array.
    room: int
    is_active: Scalar  # A workgroup that is not has no results, and only meets the barriers.
    is_partial: bool = False  # The sums may go to scratch memory first.

    @property
    def type(self) -> ElementType:
        return self.body.steps[0].type

    @property
    def chunk(self) -> int:
        return VECTOR_BYTES // self.type.bytes

    @property
    def width(self) -> int:
        """A vector's width, which is two chunks if that makes a narrow result's stores whole."""
        is_narrow = all(store.place.type.bytes < self.type.bytes for store in self.body.stores)
        widths = [2 * self.chunk, self.chunk] if is_narrow and not self.is_partial else [self.chunk]
        size, columns = size_of(self.loops[1][-1]), self.mma.sizes[1]
        return next((n for n in widths if is_multiple(size, n) and columns % n == 0), 1)

    @property
    def count(self) -> int:
        return self.mma.sizes[0] * self.mma.sizes[1] // self.width

    def exists(self, vector: Index) -> Scalar:
        sides = zip(self._corner(vector), map(points_in, self.loops), self.mma.sizes, strict=True)
        return all_of(TRUE if is_multiple(total, size) else x < total for x, total, size in sides)

    def redistribute(self, take: Callable[[Index, Sequence[Scalar]], None]) -> None:
        """Calls `take` on each vector, with its sums. Every thread of the workgroup must run this.

        The tile passes through shared memory in as many slices of rows as that takes.
        """
        mma, dispatch, b, memory = self.mma, self.mma.dispatch, self.mma.b, self.memory
        (rows, columns), slices = mma.sizes, 1
        while staging_bytes(mma.sizes, self.type) > slices * self.room:
            slices *= 2
        if kernel.pointee(memory) is not self.type:
            memory = b.offset(memory, 0, self.type, "sums")
        height, in_row, part = rows // slices, columns // self.width, min(self.width, self.chunk)
        with b.loop("slice", 0, slices) as slice:
            dispatch.barrier()
            for row, column, sums in mma.fragments:
                with b.when(self.is_active & (TRUE if slices == 1 else (row // height).eq(slice))):
                    at = self._slot(row - slice * height, column)
                    store_vector(b, memory, at, [total.get() for total in sums])
            dispatch.barrier()
            with b.when(self.is_active), dispatch.over_threads.loop("number", height * in_row) as n:
                vector = slice * height * in_row + n
                with b.when(self.exists(vector)):
                    row, column = n // in_row, n % in_row * self.width
                    slots = (self._slot(row, column + k) for k in range(0, self.width, part))
                    take(vector, [x for at in slots for x in load_vector(b, memory, at, part)])

    def store(self, vector: Index, sums: Sequence[Scalar]) -> None:
        """Adds the initial values, runs the consumers, and stores their results."""
        body, (row, column) = self.body, self._corner(vector)
        outer = self.point.at_position(self.loops[0], row, "i")
        columns, reads = (
            IterationSpace(self.loops[1], self.width),
            [*body.initial, *inputs_of(body.stores)],
        )
        points = []
        for here, total in zip(
            columns.points(outer, column // self.width, reads), sums, strict=True
        ):
            [start] = here.evaluate(body.initial)
            total = total if start is constant(0, total.type) else start + total
            points.append(here.at(accumulators([total.type]), [total]))
        store_vectorized(points, body.stores)

    def _corner(self, vector: Index) -> list[Index]:
        in_row = self.mma.sizes[1] // self.width
        return [self.origin[0] + vector // in_row, self.origin[1] + vector % in_row * self.width]

    def _slot(self, row: Index, column: Index) -> Index:
        if self.width > self.chunk:
            # A vector's two chunks change places in every other 128 bytes, to avoid bank conflicts.
            pair, within = index_divmod(column, 2 * self.chunk)
            half, rest = index_divmod(within, self.chunk)
            is_swapped = index_divmod(index_divmod(pair, 4)[0], 2)[1]
            column = (2 * pair + (half ^ is_swapped)) * self.chunk + rest
        return row * (self.mma.sizes[1] + self.mma.row_padding) + column
