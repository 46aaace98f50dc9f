"""This module reads an element through the op that produces it, rather than from memory."""

from refc.dialects import flow, linalg
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Apply,
    Constant,
    Index,
    Linear,
    Read,
    Scalar,
    product,
    read,
    substitute,
    terms_of,
)
from refc.dialects.scalar.indices import loops_at, ravel, unravel
from refc.dialects.upstream.tensor import sizes_of


def element_at(nest: Nest, position: int, index: tuple[Index, ...]) -> Scalar:
    """Returns what the map `nest` computes for its result `position` at `index`."""
    return substitute([nest.values[position]], loops_at(nest.loops, index))[0]


def through_reshapes(node: Scalar) -> Scalar:
    """Rewrites a read of a reshape as a read of its source, as far back as needs no division."""
    while isinstance(node, Read) and type(op := node.tensor.owner) is flow.Reshape:
        index = merged_index(node.args, sizes_of(op.result), sizes_of(op.source))
        if index is None:
            break
        node = read(op.source, index)
    return node


def through_static_reshapes(node: Read) -> Read:
    """Goes on from `through_reshapes` where that takes only divisions by constants."""
    while True:
        direct = through_reshapes(node)
        assert isinstance(direct, Read)
        if type(op := direct.tensor.owner) is not flow.Reshape:
            return direct
        index = _divided_index(direct.args, sizes_of(op.result), sizes_of(op.source))
        if index is None:
            return direct
        node = Read(direct.type, tuple(index), op.source)


def _divided_index(
    index: tuple[Index, ...], sizes: tuple[Index, ...], source_sizes: tuple[Index, ...]
) -> list[Index] | None:
    """Returns the source's index, by unravelling each shortest run with equally many elements."""
    own = [(i, size) for i, size in zip(index, sizes, strict=True) if size is not ONE]
    found: list[Index] = []
    while len(found) < len(source_sizes):
        wanted = [source_sizes[len(found)]]
        taken = [] if wanted[0] is ONE or not own else [own.pop(0)]
        while (have := product(size for _, size in taken)) is not (need := product(wanted)):
            if not (have.known and need.known):
                return None
            if have.known < need.known and own:
                taken.append(own.pop(0))
            elif have.known > need.known and len(found) + len(wanted) < len(source_sizes):
                wanted.append(source_sizes[len(found) + len(wanted)])
            else:
                return None
        found += unravel(ravel([i for i, _ in taken], [size for _, size in taken]), wanted)
    return None if own else found


def rejoined(node: Scalar) -> Scalar:
    """Undoes a division that is put together again: 32 * (k // 32) + k % 32 is k."""
    for term, factor in terms_of(node)[0].items() if isinstance(node, Linear) else ():
        if isinstance(term, Apply) and term.primitive == "rem" and term.args[1].known:
            whole, divisor = term.args
            if terms_of(node)[0].get(whole // divisor) == factor * term.args[1].known:
                return rejoined(node + factor * (whole - term - whole // divisor * divisor))
    return node


def merged_index(
    index: tuple[Index, ...], sizes: tuple[Index, ...], source_sizes: tuple[Index, ...]
) -> list[Index] | None:
    """Returns the source's index, if each of its dimensions is a run of the result's."""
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


def splat_value(element: Scalar) -> Scalar:
    """Returns a read of a tensor that is filled with a constant as that constant."""
    found = element
    while isinstance(found := through_reshapes(found), Read):
        op = found.tensor.owner
        if not (isinstance(op, linalg.Generic) and op.nest.is_map):
            break
        found = element_at(op.nest, op.results.index(found.tensor), found.args)
    return found if isinstance(found, Constant) else element
