"""This module emits the microkernel, where a contraction spends nearly all of its time.

An MR x NR tile of sums stays in vector registers. Each step of the depth adds an outer product to
it, so that one load of A and one of B feed many multiply-adds:

    for k in range(depth):
      row = b[k, 0:NR]                      # a few vector loads
      for i in range(MR):                   # unrolled
        sums[i, 0:NR] += a[i, k] * row      # a broadcast, and a few multiply-adds
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.scalar.expression import Index, Scalar, ceil_div, constant, fma, minimum


class Arguments(NamedTuple):
    """The microkernel's arguments, with which it computes `c = a @ b`, or `c += a @ b` if `adds`.

    `a_row`, `a_step`, `b_step` and `c_row` are strides. The whole tile is written to `c`, but only
    `rows` rows of `a` are read. Meanwhile it prefetches from `ahead`, moving on by `ahead_step`
    bytes each time. After every `run_steps` steps it starts a new run, `ahead_run` bytes further.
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


@dataclass(frozen=True)
class Tile:
    """A register tile of `rows` (MR) by `columns` (NR) sums."""

    element: ElementType
    rows: int
    vectors: int  # Each row takes this many registers.
    lanes: int
    has_fma: bool
    prefetches: int = 0  # Each step issues this many.

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def multiply(self, caller: KernelBuilder, arguments: Arguments) -> None:
        """Emits a call of this tile's microkernel, which all the kernels of a program share."""
        name = f"tile_{self.rows}x{self.columns}_{self.element}_{self.prefetches}"
        caller.call(name, arguments, self._define, Arguments._fields, inline=False)

    def _define(self, b: KernelBuilder, *parameters: Any) -> None:
        x, lanes = Arguments(*parameters), self.lanes
        starts, zero = range(0, self.columns, lanes), constant(0, self.element)
        sums = {
            (i, j): b.variable(zero, f"sum{i}x{j}", lanes) for i in range(self.rows) for j in starts
        }
        # Rows past the edge repeat the last one, so that the loop needs no masks.
        rows = [b.named(minimum(i, x.rows - 1) * x.a_row, "row") for i in range(self.rows)]
        with b.loop("run", 0, ceil_div(x.depth, x.run_steps)) as run:
            first = b.named(run * x.run_steps, "first")
            cursor = b.variable(run * x.ahead_run, "cursor")
            with b.loop("k", first, minimum(first + x.run_steps, x.depth)) as k:
                for _ in range(self.prefetches):
                    b.prefetch(x.ahead, at := cursor.get())
                    cursor.set(at + x.ahead_step)
                rights = {j: b.load(x.b, k * x.b_step + j, lanes) for j in starts}
                for i, row in enumerate(rows):
                    left = b.load(x.a, row + k * x.a_step)
                    for j, right in rights.items():
                        old = sums[i, j].get()
                        new = fma(left, right, old) if self.has_fma else left * right + old
                        sums[i, j].set(new)
        with b.when(x.adds):
            for (i, j), total in sums.items():
                total.set(total.get() + b.load(x.c, x.c_row * i + j, lanes))
        for (i, j), total in sums.items():
            b.store(x.c, x.c_row * i + j, total.get(), lanes)
