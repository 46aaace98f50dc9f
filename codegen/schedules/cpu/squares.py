"""This module transposes a square of vectors in registers."""

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.op import Value
from refc.dialects.kernel import pointee
from refc.dialects.scalar.expression import Index


def transpose_square(
    caller: KernelBuilder, lanes: int, source: Value, target: Value, row_stride: int
) -> None:
    """Emits a call that sets `target[j * row_stride + i]` to `source[i * lanes + j]`.

    Interleaving each vector of the upper half with one of the lower, log2(lanes) times over,
    transposes the square.
    """
    half = lanes // 2
    zips = [[start + n // 2 + n % 2 * lanes for n in range(lanes)] for start in (0, half)]

    def define(b: KernelBuilder, source: Value, target: Value, row_stride: Index) -> None:
        lines = [b.load(source, i * lanes, lanes) for i in range(lanes)]
        for _ in range(lanes.bit_length() - 1):
            lines = [b.shuffle(lines[i], lines[i + half], z) for i in range(half) for z in zips]
        for j, line in enumerate(lines):
            b.store(target, row_stride * j, line, lanes)

    name, names = f"transpose_{lanes}x{lanes}_{pointee(source)}", ("source", "target", "row")
    caller.call(name, [source, target, row_stride], define, names, inline=False)
