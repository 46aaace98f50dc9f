"""This module emits the microkernel, where a contraction spends nearly all of its time.

An MR x NR tile of sums stays in vector registers. Each step of the depth adds an outer product to
it, so that one load of A and one of B feed many multiply-adds:

    for k in range(depth):
      row = b[k, 0:NR]                      # a few vector loads
      for i in range(MR):                   # unrolled
        sums[i, 0:NR] += a[i, k] * row      # a broadcast, and a few multiply-adds
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from refc.abi.dots import DotInstruction
from refc.codegen.builder import KernelBuilder, Variable
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX, ElementType
from refc.dialects.kernel import pointee
from refc.dialects.scalar.expression import ONE, ZERO, Index, Scalar, constant, fma, minimum


class Arguments(NamedTuple):
    """The microkernel's arguments, with which it computes `c = a @ b`, or `c += a @ b` if `adds`.

    `a_row`, `a_step`, `b_step` and `c_row` are strides. The whole tile is written to `c`, but only
    `rows` rows of `a` are read. Meanwhile it prefetches from `ahead`, moving on by `ahead_step`
    bytes each time. After every `run_steps` steps it starts a new run, `ahead_run` bytes further.

    `a` may also be an indirection table, with a line of addresses for each of the `taps`. Its lines
    are then `a_row` apart, each tap has `depth` steps, and the taps of `b` are `b_tap` apart.
    """

    a: Value
    a_row: Index
    a_step: Index
    b: Value
    b_step: Index
    c: Value
    c_row: Index
    depth: Index
    rows: Index
    adds: Scalar
    ahead: Value
    ahead_step: Index
    ahead_run: Index
    run_steps: Index
    taps: Index = ONE
    b_tap: Index = ZERO
    columns: Index = ZERO  # Only a tile of dot products asks how many columns `b` has.


@dataclass(frozen=True)
class Tile:
    """A register tile of `rows` (MR) by `columns` (NR) sums."""

    element: ElementType
    rows: int
    vectors: int  # Each row takes this many registers.
    lanes: int
    has_fma: bool
    prefetches: int = 0  # Each step issues this many.
    dot: DotInstruction | None = None  # If there is one, the factors are words of narrow numbers.

    name = "tile"

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def pieces(self) -> dict[int, int]:
        """The first column and the lanes of each vector of a row.

        LLVM splits a wide vector into registers, so the source stays short. It does that well only
        for powers of two.
        """
        widths = [self.lanes << n for n in (3, 2, 1, 0) if self.vectors >> n & 1]
        return dict(zip(accumulate(widths, initial=0), widths, strict=False))

    def multiply(self, caller: KernelBuilder, arguments: Arguments) -> None:
        """Emits a call of this tile's microkernel, which all the kernels of a program share."""
        has_runs = self.has_runs(arguments)
        name = f"{self.name}_{self.rows}x{self.columns}_{self.element}_{self.prefetches}"
        name += f"_{self.dot.left}" if self.dot else ""
        name += "_runs" * has_runs + "_indirect" * (pointee(arguments.a) is INDEX)

        def define(b: KernelBuilder, *parameters: Any) -> None:
            self.define(b, Arguments(*parameters), has_runs)

        caller.call(name, arguments, define, Arguments._fields, inline=False)

    def has_runs(self, arguments: Arguments) -> bool:
        return self.prefetches > 0 and arguments.ahead_run is not ZERO

    def define(self, b: KernelBuilder, x: Arguments, has_runs: bool) -> None:
        sums = self.accumulate(b, x, has_runs)
        with b.when(x.adds):
            for (i, j), total in sums.items():
                total.set(total.get() + b.load(x.c, x.c_row * i + j, total.lanes))
        for (i, j), total in sums.items():
            b.store(x.c, x.c_row * i + j, total.get(), total.lanes)

    def accumulate(
        self, b: KernelBuilder, x: Arguments, has_runs: bool
    ) -> dict[tuple[int, int], Variable]:
        """Emits the loop over the depth, and returns the sums by their row and first column."""
        zero, pieces = constant(0, self.element), self.pieces
        sums = {
            (i, j): b.variable(zero, f"sum{i}x{j}", lanes)
            for i in range(self.rows)
            for j, lanes in pieces.items()
        }
        cursor = Cursor(b, x, self.prefetches, has_runs)
        for rows, panel in self.taps(b, x):
            with b.loop("k", 0, x.depth) as k:
                cursor.prefetch()
                rights = {j: b.load(panel, k * x.b_step + j, lanes) for j, lanes in pieces.items()}
                for i, row in enumerate(rows):
                    left = b.load(row, k * x.a_step)
                    for j, right in rights.items():
                        sums[i, j].set(self.multiply_add(b, left, right, sums[i, j].get()))
        return sums

    def multiply_add(self, b: KernelBuilder, left: Scalar, right: Scalar, total: Scalar) -> Scalar:
        if self.dot:
            return b.dot(self.dot.name, total, left.bitcast(I32), right.bitcast(I32))
        return fma(left, right, total) if self.has_fma else left * right + total

    def taps(self, b: KernelBuilder, x: Arguments) -> Iterator[tuple[list[Value], Value]]:
        """Opens any loop over taps, and yields the start of each row of `a`, and that of `b`."""
        if pointee(x.a) is not INDEX:
            # Rows past the edge repeat the last one, so that the loop needs no masks.
            starts = (minimum(i, x.rows - 1) * x.a_row for i in range(self.rows))
            yield [b.offset(x.a, start, name="row") for start in starts], x.b
            return
        with b.loop("tap", 0, x.taps) as tap:
            addresses = (b.load(x.a, tap * x.a_row + i) for i in range(self.rows))
            rows = [b.pointer_to(address, self.element) for address in addresses]
            yield rows, b.offset(x.b, tap * x.b_tap, name="panel")


class Cursor:
    """Walks through the memory that a call prefetches, by `rate` prefetches in each step."""

    def __init__(self, b: KernelBuilder, x: Arguments, rate: int, has_runs: bool) -> None:
        self.b, self.x, self.rate, self.has_runs = b, x, rate, has_runs
        if rate:
            self.at = b.variable(0, "cursor")
        if has_runs:
            self.steps_left = b.variable(x.run_steps, "steps_left")

    def prefetch(self) -> None:
        b, x = self.b, self.x
        for _ in range(self.rate):
            b.prefetch(x.ahead, at := self.at.get())
            self.at.set(at + x.ahead_step)
        if self.has_runs:
            self.steps_left.set(self.steps_left.get() - 1)
            with b.when(self.steps_left.get().eq(0)):
                self.at.set(self.at.get() + x.ahead_run - x.run_steps * x.ahead_step * self.rate)
                self.steps_left.set(x.run_steps)
