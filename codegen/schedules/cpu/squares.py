"""This module transposes a square of vectors in registers."""

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.op import Value
from refc.dialects.kernel import pointee
from refc.dialects.scalar.expression import Index, Scalar


def transposed(b: KernelBuilder, lines: list[Scalar]) -> list[Scalar]:
    """Returns the columns of a square of vectors.

    Interleaving each vector of the upper half with one of the lower, log2(lanes) times over,
    transposes the square.
    """
    lanes, half = len(lines), len(lines) // 2
    zips = [[start + n // 2 + n % 2 * lanes for n in range(lanes)] for start in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        lines = [b.shuffle(lines[i], lines[i + half], z) for i in range(half) for z in zips]
    return lines


def transpose_square(
    caller: KernelBuilder, lanes: int, source: Value, target: Value, row_stride: int
) -> None:
    """Emits a call that sets `target[j * row_stride + i]` to `source[i * lanes + j]`."""

    def define(b: KernelBuilder, source: Value, target: Value, row_stride: Index) -> None:
        lines = [b.load(source, i * lanes, lanes) for i in range(lanes)]
        for j, line in enumerate(transposed(b, lines)):
            b.store(target, row_stride * j, line, lanes)

    name, names = f"transpose_{lanes}x{lanes}_{pointee(source)}", ("source", "target", "row")
    caller.call(name, [source, target, row_stride], define, names, inline=False)
