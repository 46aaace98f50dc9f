"""This module recognises convolutions among nests, and follows their channels to other tensors.

A nest has no named dimensions, so the roles are read off its indices. In

    y[n, f, h, w] = sum over c, i, j of x[n, c, h + i, w + j] * k[f, c, i, j]

an index adds `i` to a parallel loop, which makes `i` a tap and `x` the image. The filter's other
loops, `f` and `c`, run over channels, and so does every dimension that they index.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import (
    ONE,
    Index,
    Loop,
    Read,
    Scalar,
    loops_in,
    product,
    reads_in,
    terms_of,
)
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.estimates import estimated_count

Dims = frozenset[int]  # These are dimensions of a tensor, or positions of a nest's loops.

# A tensor with fewer channels, such as a colour image, would leave most of a vector empty.
_FEWEST_CHANNELS = 8


class Convolution(NamedTuple):
    """The factors of a contraction by their roles, and its loops over channels and over taps."""

    image: Scalar
    filter: Scalar
    channels: Dims
    taps: Dims
    groups: Dims  # The image and the result share these channels, as in a depthwise convolution.


def convolution_of(nest: Nest) -> Convolution | None:
    """Returns the roles of a contraction that slides a window over one of its factors."""
    return next((x for x in _possible_roles(nest) if x.taps and _slides(nest, x)), None)


def _possible_roles(nest: Nest) -> Iterator[Convolution]:
    """Yields a contraction with each factor as the image. One without taps is pointwise."""
    for image, filter in (factors, factors[::-1]) if (factors := nest.factors()) else ():
        indices = (loops_in(i) for node in reads_in(image) for i in node.args)
        windows = [loops for loops in indices if loops and min(loops) < nest.parallel]
        own = {n for node in reads_in(filter) for i in node.args for n in _plain_loops(i)}
        # A group's first channel is also added to a summed loop, but the filter knows its group.
        taps = {n for x in windows if min(x) not in own for n in x if n >= nest.parallel}
        groups = {n for n in own & loops_in(image) if n < nest.parallel}
        yield Convolution(image, filter, frozenset(own - taps), frozenset(taps), frozenset(groups))


def _plain_loops(index: Index) -> list[int]:
    """Returns the loops of an index that is only a sum of loops. A tap's phase is not."""
    terms = terms_of(index)[0]
    loops = [term.position for term in terms if isinstance(term, Loop)]
    return loops if len(loops) == len(terms) else []


def _slides(nest: Nest, roles: Convolution) -> bool:
    """Returns whether there are more positions than taps, unlike in the gradient of a filter."""
    indices = (loops_in(i) for node in reads_in(roles.image) for i in node.args)
    positions = {n for loops in indices if loops & roles.taps for n in loops if n < nest.parallel}
    return points_of(nest.sizes, frozenset(positions)) >= points_of(nest.sizes, roles.taps)


def points_of(sizes: Sequence[Index], dims: Dims) -> int:
    return estimated_count(sizes[d] for d in dims)


def dims_along(node: Read, loops: Dims) -> Dims:
    """Returns the dimensions in which a read moves with any of the loops."""
    return frozenset(d for d, index in enumerate(node.args) if loops_in(index) & loops)


def are_last(dims: Dims, sizes: Sequence[Index]) -> bool:
    """Returns whether only dimensions of size 1 lie between or after `dims`."""
    later = range(min(dims, default=len(sizes)), len(sizes))
    return all(d in dims or sizes[d] is ONE for d in later)


def reshaped_dims(dims: Dims, sizes: Sequence[Index], new_sizes: Sequence[Index]) -> Dims:
    """Returns the dimensions that a reshape makes of `dims`, or none if it mixes in others."""
    start, stop = min(dims), max(dims) + 1
    if not are_last(dims, sizes[:stop]):
        return frozenset()
    before, within = product(sizes[:start]), product(sizes[start:stop])
    for first in range(len(new_sizes)):
        for end in range(first + 1, len(new_sizes) + 1):
            if product(new_sizes[:first]) is before and product(new_sizes[first:end]) is within:
                return frozenset(d for d in range(first, end) if new_sizes[d] is not ONE)
    return frozenset()


class Channels:
    """Finds the channels of the convolutions among `nests`, and of all that is linked to them.

    `dims` holds the channels of each tensor that does not have them last, and `loops` those of
    each nest that reads or writes such a tensor. The search stops at any other tensor.
    """

    def __init__(self, nests: Mapping[Op, Nest], reshapes: Sequence[flow.Reshape]) -> None:
        self.nests = nests
        self.dims: dict[Value, Dims] = {}
        self.loops: dict[Op, Dims] = {}
        self.convolutions: dict[Op, Convolution] = {}
        self._waiting = deque[Value]()
        for op, nest in nests.items():
            if roles := convolution_of(nest):
                self.convolutions[op] = roles
                self._note_loops(op, roles.channels)
        self.neighbours: dict[Value, list[Op]] = defaultdict(list)
        self.sources: dict[Op, list[Value]] = {}
        for op in (*nests, *reshapes) if self._waiting else ():
            self.sources[op] = self._tensors_read_by(op)
            for value in (*self.sources[op], *op.results):
                self.neighbours[value].append(op)
        while self._waiting:
            value = self._waiting.popleft()
            for op in self.neighbours[value]:
                self._follow(value, op)
        for reshape in reversed(reshapes):
            self._settle(reshape)

    def _tensors_read_by(self, op: Op) -> list[Value]:
        if isinstance(op, flow.Reshape):
            return [op.source]
        return list(dict.fromkeys(node.tensor for node in reads_in(*self.nests[op].roots)))

    def _follow(self, value: Value, op: Op) -> None:
        """Passes the channels of `value` on through `op`, which reads or writes it."""
        dims = self.dims[value]
        if isinstance(op, flow.Reshape):
            other = op.source if value is op.result else op.result
            self._note_dims(other, reshaped_dims(dims, sizes_of(value), sizes_of(other)))
        if op in self.loops or op not in self.nests:
            return
        nest, loops = self.nests[op], dims
        if value.owner is not op:
            reads = (node for node in reads_in(*nest.roots) if node.tensor is value)
            loops = frozenset(loops_in(*(node.args[d] for node in reads for d in dims)))
        if not nest.factors():
            self._note_loops(op, loops)
        for roles in _possible_roles(nest):
            filters = [node.tensor for node in reads_in(roles.filter)]
            # The heads of attention look like groups, but there both factors are computed.
            is_attention = roles.groups and not roles.taps and any(map(self._is_computed, filters))
            if loops and loops <= roles.channels and not (value in filters or is_attention):
                self.convolutions[op] = roles
                self._note_loops(op, roles.channels)
                return

    def _is_computed(self, value: Value) -> bool:
        while isinstance(op := value.owner, flow.Reshape):
            value = op.source
        return op in self.nests

    def _settle(self, op: flow.Reshape) -> None:
        """Lets a reshape's result say what its source's channels are, if a map gives that source.

        The map of a pixel shuffle turns some channels into positions, which only its users show.
        """
        owner, dims = op.source.owner, self.dims.get(op.result)
        moved = dims and reshaped_dims(dims, sizes_of(op.result), sizes_of(op.source))
        if isinstance(owner, linalg.Generic) and owner.is_map and moved:
            self.dims[op.source] = moved

    def _note_loops(self, op: Op, loops: Dims) -> None:
        nest, roles = self.nests[op], self.convolutions.get(op)
        self.loops[op] = loops
        for result in op.results:
            self._note_dims(result, frozenset(n for n in loops if n < nest.parallel))
        for node in reads_in(*((roles.image, *nest.initial) if roles else nest.roots)):
            self._note_dims(node.tensor, dims_along(node, loops))

    def _note_dims(self, value: Value, dims: Dims) -> None:
        sizes = sizes_of(value)
        is_wide = points_of(sizes, dims) >= _FEWEST_CHANNELS
        if is_wide and value not in self.dims and not are_last(dims, sizes):
            self.dims[value] = dims
            self._waiting.append(value)
