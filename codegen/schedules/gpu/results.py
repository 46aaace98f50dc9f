"""Takes a tile's sums to memory by way of shared memory.

Threads hold their sums in whatever pattern suits the multiplication. Afterwards neighbouring
threads have neighbouring results, so stores fill whole sectors, and the epilogue is written once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu.accesses import load_run, store_run
from refc.codegen.schedules.gpu.blocks import CHUNK_BYTES, split
from refc.codegen.schedules.gpu.runs import Runs, read_by
from refc.codegen.schedules.gpu.tiles import Tile
from refc.codegen.schedules.sizes import points_in, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects import kernel
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.expression import TRUE, Index, Scalar, all_of, constant

_MOST_SKEW = 16


def staging_bytes(sizes: Sequence[int], type: ElementType) -> int:
    """For all rows of a block at once."""
    return sizes[0] * (sizes[1] + _MOST_SKEW) * type.bytes


@dataclass(frozen=True)
class Results:
    """A block of the results of `body`, in runs. `point` fixes the loops of its batch."""

    tile: Tile
    body: Body
    point: Point
    loops: Sequence[tuple[Index, ...]]  # of the rows, and of the columns
    origin: Sequence[Index]
    is_partial: bool = False  # the sums may go to scratch memory first

    @property
    def type(self) -> ElementType:
        return self.body.steps[0].type

    @property
    def length(self) -> int:
        """Of a run. It has two chunks of sums if that makes a narrow result's stores whole."""
        chunk, size = CHUNK_BYTES // self.type.bytes, size_of(self.loops[1][-1])
        is_narrow = all(store.place.type.bytes < self.type.bytes for store in self.body.stores)
        lengths = (2 * chunk, chunk)[not is_narrow or self.is_partial :]
        return next((n for n in lengths if (size % n).known == self.tile.sizes[1] % n == 0), 1)

    def _slot(self, row: Index, column: Index) -> Index:
        """With runs of two chunks, the two change places in every other line of banks."""
        chunk = CHUNK_BYTES // self.type.bytes
        if self.length > chunk:
            pair, within = split(column, 2 * chunk)
            half, rest = split(within, chunk)
            column = (2 * pair + (half ^ split(split(pair, 4)[0], 2)[1])) * chunk + rest
        return row * (self.tile.sizes[1] + self.tile.skew) + column

    @property
    def count(self) -> int:
        return self.tile.sizes[0] * self.tile.sizes[1] // self.length

    def _corner(self, run: Index) -> list[Index]:
        in_row = self.tile.sizes[1] // self.length
        return [self.origin[0] + run // in_row, self.origin[1] + run % in_row * self.length]

    def exists(self, run: Index) -> Scalar:
        sides = zip(self._corner(run), map(points_in, self.loops), self.tile.sizes, strict=True)
        return all_of(TRUE if (total % size).known == 0 else x < total for x, total, size in sides)

    def share_out(
        self, memory: Value, room: int, works: Scalar, take: Callable[[Index, list[Scalar]], None]
    ) -> None:
        """Calls `take` on each run, with its sums. Every thread of the workgroup must come here.

        The block passes through `room` bytes of `memory`, in as many slices of rows as that takes.
        """
        tile, groups, b = self.tile, self.tile.groups, self.tile.b
        (rows, columns), slices = tile.sizes, 1
        while staging_bytes(tile.sizes, self.type) > slices * room:
            slices *= 2
        if kernel.pointee(memory) is not self.type:
            memory = b.offset(memory, 0, self.type, "sums")
        height, in_row = rows // slices, columns // self.length
        width, threads = min(self.length, CHUNK_BYTES // self.type.bytes), constant(groups.threads)
        with b.loop("slice", 0, slices) as slice:
            groups.barrier()
            for row, column, totals in tile.runs:
                with b.when(works & (TRUE if slices == 1 else (row // height).eq(slice))):
                    at = self._slot(row - slice * height, column)
                    store_run(b, memory, at, [total.get() for total in totals])
            groups.barrier()
            turns = groups.each("number", constant(height * in_row), groups.thread, threads)
            with b.when(works), turns as number:
                run = slice * height * in_row + number
                with b.when(self.exists(run)):
                    row, column = number // in_row, number % in_row * self.length
                    slots = (self._slot(row, column + n) for n in range(0, self.length, width))
                    take(run, [x for at in slots for x in load_run(b, memory, at, width)])

    def store(self, run: Index, sums: Sequence[Scalar]) -> None:
        """Adds the initial values, and runs the epilogue."""
        body, runs, (row, column) = self.body, Runs(self.loops[1], self.length), self._corner(run)
        [outer] = Runs(self.loops[0]).at(self.point, row)
        points, reads = [], [*body.initial, *read_by(body.stores)]
        for here, total in zip(runs.at(outer, column // self.length, reads), sums, strict=True):
            [start] = here.evaluate(body.initial)
            total = total if start is constant(0, total.type) else start + total
            points.append(here.at(accumulators([total.type]), [total]))
        runs.store(points, body.stores)
