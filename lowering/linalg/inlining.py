"""Reads an element through the op that produces it, rather than from memory."""

from refc.dialects import flow
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import ONE, ZERO, Index, Read, Scalar, read, substitute
from refc.dialects.scalar.indices import loops_at
from refc.dialects.tensor import sizes_of


def element_at(nest: Nest, position: int, index: tuple[Index, ...]) -> Scalar:
    """What the map `nest` computes for its result `position` at `index`."""
    return substitute([nest.values[position]], loops_at(nest.loops, index))[0]


def through_reshapes(node: Scalar) -> Scalar:
    """A read of a reshape as a read of its source, as far back as needs no division."""
    while isinstance(node, Read) and type(op := node.tensor.owner) is flow.Reshape:
        index = _source_index(node.args, sizes_of(op.result), sizes_of(op.source))
        if index is None:
            break
        node = read(op.source, index)
    return node


def _source_index(
    index: tuple[Index, ...], sizes: tuple[Index, ...], source_sizes: tuple[Index, ...]
) -> list[Index] | None:
    """Each dimension of the source must be a run of the result's dimensions."""
    remaining = [(i, size) for i, size in zip(index, sizes, strict=True) if size is not ONE]
    source_index = []
    for wanted in source_sizes:
        merged, covered = ZERO, ONE
        while covered is not wanted:
            if not remaining:
                return None
            i, size = remaining.pop(0)
            merged, covered = merged * size + i, covered * size
        source_index.append(merged)
    return None if remaining else source_index
