"""This module transposes a square of vectors in registers."""

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.op import Value
from refc.dialects.kernel import pointee
from refc.dialects.scalar.expression import Index, Scalar

_SECTION_BYTES = 16  # A shuffle is quickest if each lane stays within a section this wide.


def transposed(b: KernelBuilder, lines: list[Scalar]) -> list[Scalar]:
    """Returns the columns of a square of vectors.

    The square is seen as small squares, each one section wide. Rounds that interleave two vectors
    transpose each small square, and rounds that deinterleave whole sections then move them.
    """
    lanes = len(lines)
    side = min(lanes, _SECTION_BYTES // lines[0].type.bytes)
    half, numbers = side // 2, [divmod(n, side) for n in range(lanes)]
    zips = [[s * side + start + n // 2 + n % 2 * lanes for s, n in numbers] for start in (0, half)]
    for _ in range(side.bit_length() - 1):
        firsts = [i for i in range(lanes) if i % side < half]
        lines = [b.shuffle(lines[i], lines[i + half], z) for i in firsts for z in zips]
    unzips = [[(2 * s + odd) * side + n for s, n in numbers] for odd in (0, 1)]
    for _ in range((lanes // side).bit_length() - 1):
        firsts = [i for i in range(lanes) if i // side % 2 == 0]
        lines = [b.shuffle(lines[i], lines[i + side], z) for z in unzips for i in firsts]
    return lines


def transpose_square(
    caller: KernelBuilder,
    lanes: int,
    source: Value,
    target: Value,
    row_stride: Index | int,
    source_stride: Index | None = None,
) -> None:
    """Emits a call that sets `target[j * row_stride + i]` to `source[i * source_stride + j]`.

    By default the source's lines follow one another.
    """

    def define(b: KernelBuilder, source: Value, target: Value, row: Index, line: Index) -> None:
        lines = [b.load(source, line * i, lanes) for i in range(lanes)]
        for j, column in enumerate(transposed(b, lines)):
            b.store(target, row * j, column, lanes)

    name = f"transpose_{lanes}x{lanes}_{pointee(source)}"
    arguments = source, target, row_stride, lanes if source_stride is None else source_stride
    caller.call(
        name, arguments, define, ("source", "target", "row", "line"), inline=False, shared=True
    )
