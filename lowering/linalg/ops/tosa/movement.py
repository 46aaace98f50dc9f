"""This module lowers TOSA's ops that rearrange elements."""

from collections.abc import Sequence

from refc.dialects.core.op import Value
from refc.dialects.core.types import BOOL, INDEX
from refc.dialects.scalar.expression import ONE, TRUE, Index, Scalar, maximum, product, select
from refc.dialects.scalar.indices import Indices
from refc.dialects.scalar.ranges import within
from refc.dialects.tosa import movement as ops
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.movement import concatenated, flipped, padded, sliced, transposed
from refc.lowering.linalg.ops.tosa.common import single


@lowers(ops.Concat)
def concat(op: ops.Concat, b: Builder) -> Value:
    """result[i] = inputs[k][i - start[k]], for the last k that starts at or before i."""
    return concatenated(b, op.input1, op.axis)


@lowers(ops.Pad)
def pad(op: ops.Pad, b: Builder) -> Value:
    """result[i] = input[i - low] where that exists, and else the constant."""
    pads, fill = b.sizes_in(op.padding), single(b, op.pad_const)
    rows = zip(pads[::2], b.shape(op.input1), pads[1::2], strict=True)
    sizes = [low + size + high for low, size, high in rows]
    return padded(b, op.input1, sizes, pads[::2], fill)


@lowers(ops.Reshape)
def reshape(op: ops.Reshape, b: Builder) -> Value:
    """The result has the same elements in the same order."""
    given, count = b.integers_in(op.shape), product(b.shape(op.input1))
    rest = count // maximum(product(select(n.eq(-1), 1, n) for n in given), 1)
    sizes = [b.size(select(n.eq(-1), rest, n)) for n in given]
    for size, n in zip(sizes, given, strict=True):
        b.require(n >= -1, "has the negative size {0}", size)
    return b.checked_reshape(op.input1, sizes)


@lowers(ops.Reverse)
def reverse(op: ops.Reverse, b: Builder) -> Value:
    """result[i, k, j] = input[i, size - 1 - k, j]."""
    return flipped(b, op.input1, [op.axis])


@lowers(ops.Slice)
def slice_(op: ops.Slice, b: Builder) -> Value:
    """result[i] = input[start + i]."""
    starts, sizes = b.integers_in(op.start), []
    for whole, start, given in zip(b.shape(op.input1), starts, b.integers_in(op.size), strict=True):
        size = select(given.eq(-1), whole - start, given)
        fits = (start >= 0) & (size >= 0) & (size <= whole - start)
        b.require(fits, "has a slice of {0} from {1} in a size of {2}", size, start, whole)
        sizes.append(size)
    return sliced(b, op.input1, starts, sizes)


@lowers(ops.Tile)
def tile(op: ops.Tile, b: Builder) -> Value:
    """result[copy * size + i] = input[i]. The copies are loops, so nothing is divided."""
    pairs = list(zip(b.sizes_in(op.multiples), b.shape(op.input1), strict=True))
    loops = [n for count, size in pairs for n in ([size] if count is ONE else [count, size])]

    def element(*index: Index) -> Scalar:
        source, position = [], -1
        for count, _ in pairs:
            position += 1 if count is ONE else 2
            source.append(index[position])
        return b.extract(op.input1, source)

    return b.reshape(b.tabulate(loops, element), [count * size for count, size in pairs])


@lowers(ops.Transpose)
def transpose(op: ops.Transpose, b: Builder) -> Value:
    """result[i] = input[j], where j[perms[d]] = i[d]."""
    return transposed(b, op.input1, op.perms)


def _checked_sizes(op: ops.Indexing, b: Builder) -> list[Index]:
    """Checks all indices, which the host waits for, and returns the shape of the rows they pick."""
    (batch, rows, channels), (index_batch, count) = b.shape(op.values), b.shape(op.indices)
    batch = b.equal(batch, index_batch)

    def step(held: list[Scalar], _: Indices, k: Indices) -> list[Scalar]:
        return [held[0] & within(b.extract(op.indices, k).to(INDEX), rows)]

    [fit] = b.fold([], [batch, count], [TRUE], step)
    b.require(b.on_host(fit, type=BOOL), "has an index that is not from 0 to below {0}", rows)
    return [batch, count, channels]


@lowers(ops.Gather)
def gather(op: ops.Gather, b: Builder) -> Value:
    """result[n, w, c] = values[n, indices[n, w], c]."""

    def element(n: Index, w: Index, c: Index) -> Scalar:
        return b.extract(op.values, [n, b.offset(op.indices, [n, w]), c])

    return b.tabulate(_checked_sizes(op, b), element)


@lowers(ops.Scatter)
def scatter(op: ops.Scatter, b: Builder) -> Sequence[Value]:
    """result[n, indices[n, w], c] = input[n, w, c], and the other rows stay."""
    sizes = list(map(b.equal, _checked_sizes(op, b), b.shape(op.input)))

    def step(_: list[Scalar], index: Indices) -> tuple[list[Index], list[Scalar]]:
        n, w, c = index
        return [n, b.offset(op.indices, [n, w]), c], [b.extract(op.input, index)]

    return b.scatter([op.values], sizes, [1], step)
