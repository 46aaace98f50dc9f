"""This module emits a microkernel of dot products, for a right factor that lies along the depth.

PyTorch stores a layer's weights as [out, in]. The usual microkernel needs them transposed into
panels, and for a few rows that takes longer than the product does. This one reads both factors
where they lie. Its vectors run along the depth, and their lanes are added up at the end:

    for j in range(0, NR, G):                 # a few columns at a time
      for k in range(0, depth, lanes):
        for i in range(MR), g in range(G):    # unrolled
          sums[i, g] += a[i, k:k + lanes] * b[j + g, k:k + lanes]
      c[0:MR, j:j + G] = the totals of the lanes of sums
"""

from collections.abc import Sequence
from dataclasses import dataclass

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.cpu.gemm.microkernel import Arguments, Cursor, Tile
from refc.dialects.scalar.expression import Scalar, captured, constant, minimum, select

SECTION = 4  # So many lanes of 32 bits shuffle quickly among themselves.


@dataclass(frozen=True)
class DotTile(Tile):
    """A tile that takes `vectors` columns at a time. The columns of `b` are `b_step` apart.

    The depth must be whole vectors. It also reads and writes up to a section past the tile's sums.
    """

    name = "dots"

    def define(self, b: KernelBuilder, x: Arguments, has_runs: bool) -> None:
        lanes, zero = self.lanes, constant(0, self.element)
        cursor = Cursor(b, x, self.prefetches, has_runs)
        [(rows, _)] = self.taps(b, x)
        with b.loop("j", 0, x.columns, self.vectors) as j:
            starts = (minimum(j + g, x.columns - 1) * x.b_step for g in range(self.vectors))
            columns = [b.offset(x.b, start, name="column") for start in starts]
            sums = [[b.variable(zero, "sum", lanes) for _ in columns] for _ in rows]
            with b.loop("k", 0, x.depth, lanes) as k:
                cursor.prefetch()
                rights = [b.load(column, k, lanes) for column in columns]
                for row, totals in zip(rows, sums, strict=True):
                    left = b.load(row, k, lanes)
                    for right, total in zip(rights, totals, strict=True):
                        total.set(self.multiply_add(b, left, right, total.get()))
            # The spare lanes of a section are zeros, so they leave the next columns' sums alone.
            spare = [captured(b.vector(zero, lanes))] * (SECTION - self.vectors)
            for i, totals in enumerate(sums):
                section = _totals(b, [total.get() for total in totals] + spare)
                old = b.load(x.c, x.c_row * i + j, SECTION)
                b.store(x.c, x.c_row * i + j, select(x.adds, old + section, section), SECTION)


def _totals(b: KernelBuilder, vectors: Sequence[Scalar]) -> Scalar:
    """Returns a section whose lanes are the totals of the lanes of four vectors."""
    lanes = b.lanes(vectors[0])
    zips = [
        [n - n % SECTION + start + n % SECTION // 2 + n % 2 * lanes for n in range(lanes)]
        for start in (0, SECTION // 2)
    ]

    def merged(x: Scalar, y: Scalar) -> Scalar:
        return b.shuffle(x, y, zips[0]) + b.shuffle(x, y, zips[1])

    first, second, third, fourth = vectors
    return b.across_lanes("add", merged(merged(first, third), merged(second, fourth)), SECTION)
