"""This module lowers collectives. The host moves bytes between ranks, and kernels do the rest.

A reduction runs on each rank, over its group in order, so all get the same bits.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from refc.dialects.core.config import Config
from refc.dialects.core.grid import Grid
from refc.dialects.core.op import Value
from refc.dialects.core.types import BOOL, I32, INDEX, compatible, element_of, sum_type, type_of
from refc.dialects.scalar.expression import TRUE, ZERO, Index, Scalar, as_scalar, constant, select
from refc.dialects.scalar.indices import Indices, ravel
from refc.dialects.sharding import ranks
from refc.dialects.stablehlo import collectives
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.groups import Collective, Group
from refc.host.collectives import EXCHANGE, OF_RANK, PERMUTE, Groups
from refc.lowering.linalg.builder import Builder, Sizes, lowers
from refc.lowering.linalg.builder.movement import sliced


class _OwnGroup:
    """Stands for the group of the rank that runs an op."""

    def __init__(self, op: Collective, b: Builder) -> None:
        self._op, self._b, self._ranks = op, b, Grid.of(op).size
        self.groups = op.groups(Grid.of(op))
        self.most = max([1, *map(len, self.groups)])  # No group has more members.

    def of_rank(self, value: Callable[[Group, int], int]) -> Index:
        """Returns `value(group, place)` for the running rank, or -1 if it is in no group."""
        values = [-1] * self._ranks
        for group in self.groups:
            for place, rank in enumerate(group):
                values[rank] = value(group, place)
        if len(set(values)) == 1:
            return constant(values[0])
        [found] = self._b.host_call(OF_RANK, [], [((), I32)], {"values": values})
        return self._b.extract(found).to(INDEX)

    def place(self) -> Index:
        return self.of_rank(lambda group, place: place)

    def size(self) -> Index:
        return self.of_rank(lambda group, place: len(group))

    def exchange(self, values: Sequence[Value], split: int | None = None) -> Sequence[Value]:
        """Gathers a row from each member: its whole value, or this rank's part along `split`."""
        shapes = [[as_scalar(self.most), *self._b.shape(x)] for x in values]
        if split is not None:
            for shape in shapes:
                shape[split + 1] = _part_of(self._b, shape[split + 1], self.most)
        if len(self.groups) == self._ranks and self.most == 1:
            return list(map(self._b.reshape, values, shapes))
        return self._call(EXCHANGE, values, shapes, {"groups": self.groups, "split": split})

    def permute(self, values: Sequence[Value], pairs: Groups) -> Sequence[Value]:
        if sum(source == target for source, target in pairs) == self._ranks:
            return values
        return self._call(PERMUTE, values, list(map(self._b.shape, values)), {"pairs": pairs})

    def _call(
        self,
        target: str,
        values: Sequence[Value],
        shapes: Sequence[Indices],
        config: Config,
    ) -> Sequence[Value]:
        outs = zip(shapes, map(element_of, values), strict=True)
        return self._b.host_call(
            target, values, outs, {"ranks": self._ranks, "op": self._op.label, **config}
        )


def _part_of(b: Builder, size: Index, count: int) -> Index:
    if size.known is not None and size.known % count:
        raise b.anchor_op.error(f"cannot cut a size of {size.known} in {count}")
    b.require((size % count).eq(0), f"cannot cut a size of {{0}} in {count}", size)
    return b.size(size // count)


def _fitting(op: Collective, own: _OwnGroup, values: Sequence[Value]) -> Sequence[Value]:
    """Checks the results' shapes, since the verifier cannot tell how large the groups are."""
    for value, result in zip(values, op.results, strict=True):
        if not compatible(type_of(value).shape, type_of(result).shape):
            raise op.error(f"gives {value.type} in a group of {own.most}, not {result.type}")
    return values


def _joined(b: Builder, rows: Value, parts: Sequence[int]) -> Value:
    """Joins the rows as the blocks of one tensor, whose dimension d has `parts[d]` of them."""
    sizes = b.shape(rows)[1:]

    def element(*index: Index) -> Scalar:
        return b.extract(rows, [ravel(index[::2], parts), *index[1::2]])

    pairs = list(zip(parts, sizes, strict=True))
    interleaved: Sizes = [n for pair in pairs for n in pair]
    return b.reshape(b.tabulate(interleaved, element), [size * count for count, size in pairs])


def _concatenated(b: Builder, own: _OwnGroup, rows: Value, dimension: int) -> Value:
    rank = type_of(rows).rank - 1
    return _joined(b, rows, [own.most if d == dimension else 1 for d in range(rank)])


@lowers(collectives.AllGather)
def all_gather(op: collectives.AllGather, b: Builder) -> Sequence[Value]:
    """The members' operands are concatenated."""
    own = _OwnGroup(op, b)
    gathered = own.exchange(op.inputs)
    return _fitting(op, own, [_concatenated(b, own, x, op.all_gather_dim) for x in gathered])


@lowers(collectives.AllToAll)
def all_to_all(op: collectives.AllToAll, b: Builder) -> Sequence[Value]:
    """This rank's parts of the members' operands are concatenated."""
    own = _OwnGroup(op, b)
    parts = own.exchange(op.inputs, op.split_dimension)
    return _fitting(op, own, [_concatenated(b, own, x, op.concat_dimension) for x in parts])


@lowers(ranks.Join)
def join(op: ranks.Join, b: Builder) -> Value:
    """The members' operands become the blocks of the result."""
    return _joined(b, _OwnGroup(op, b).exchange(op.inputs)[0], op.parts)


@lowers(ranks.Split)
def split(op: ranks.Split, b: Builder) -> Value:
    """result[i] = operand[position * size + i], where `position` is that of this rank's block."""
    [whole], place = op.inputs, _OwnGroup(op, b).place()
    sizes = list(map(partial(_part_of, b), b.shape(whole), op.parts))
    starts = [
        place // math.prod(op.parts[d + 1 :]) % op.parts[d] * size if op.parts[d] > 1 else ZERO
        for d, size in enumerate(sizes)
    ]
    return sliced(b, whole, starts, sizes)


def _reduced(
    op: Collective, b: Builder, own: _OwnGroup, rows: Value, is_wanted: Scalar = TRUE
) -> Value:
    """Merges the rows from left to right in one expression, which no schedule reorders."""
    combiner = Combiner(op.computation) if isinstance(op, collectives.Reducing) else None
    members, type = own.size(), (combiner.held_as if combiner else sum_type)(op.element_type)

    def merge(x: Scalar, y: Scalar) -> Scalar:
        if combiner:
            return b.combine(combiner, [x, y])[0]
        return x | y if type is BOOL else x + y

    def element(*index: Index) -> Scalar:
        total = b.extract(rows, [0, *index]).to(type)
        for row in range(1, own.most):
            total = select(
                members > row, merge(total, b.extract(rows, [row, *index]).to(type)), total
            )
        return select(is_wanted, total, constant(0, type)).to(op.element_type)

    return b.tabulate(b.shape(rows)[1:], element)


@lowers(collectives.AllReduce, collectives.CrossReplicaSum)
def all_reduce(op: Collective, b: Builder) -> Sequence[Value]:
    """The members' operands are merged in the order of the group."""
    own = _OwnGroup(op, b)
    return [_reduced(op, b, own, rows) for rows in own.exchange(op.inputs)]


@lowers(collectives.ReduceScatter)
def reduce_scatter(op: collectives.ReduceScatter, b: Builder) -> Sequence[Value]:
    """This rank's parts of the members' operands are merged in the order of the group."""
    own = _OwnGroup(op, b)
    [rows] = own.exchange(op.inputs, op.scatter_dimension)
    return _fitting(op, own, [_reduced(op, b, own, rows)])


def _roots(op: collectives.Rooted, b: Builder, own: _OwnGroup) -> list[Index]:
    """Returns the root of each operand, or 0 on a rank that is in no group."""
    if not op.has_dynamic_root:
        return [ZERO] * len(op.data)
    members, roots = own.size(), []
    for position in range(len(op.data)):
        root = select(members > 0, b.on_host(op.inputs[-1], position), ZERO)
        is_member = (members < 0) | ((root >= 0) & (root < members))
        b.require(is_member, "has a root that is not in its group")
        roots.append(b.leaf(root))
    return roots


@lowers(collectives.CollectiveReduce)
def collective_reduce(op: collectives.CollectiveReduce, b: Builder) -> Sequence[Value]:
    """The root gets the result of `all_reduce`, and the others get zeros."""
    own = _OwnGroup(op, b)
    place, pairs = own.place(), zip(_roots(op, b, own), own.exchange(op.data), strict=True)
    return [_reduced(op, b, own, rows, place.eq(root)) for root, rows in pairs]


@lowers(collectives.CollectiveBroadcast)
def collective_broadcast(op: collectives.CollectiveBroadcast, b: Builder) -> Sequence[Value]:
    """Each rank gets the root's operands, or zeros if it is in no group."""
    own = _OwnGroup(op, b)
    if not op.has_dynamic_root:
        return own.permute(op.data, [(group[0], rank) for group in own.groups for rank in group])

    def element(root: Index, rows: Value, *index: Index) -> Scalar:
        return b.extract(rows, [root, *index])

    pairs = zip(_roots(op, b, own), own.exchange(op.data), strict=True)
    return [b.tabulate(b.shape(rows)[1:], partial(element, root, rows)) for root, rows in pairs]


@lowers(collectives.CollectivePermute)
def collective_permute(op: collectives.CollectivePermute, b: Builder) -> Sequence[Value]:
    """Each rank gets its source's operand, or zeros if it has no source."""
    own = _OwnGroup(op, b)
    return own.permute(op.inputs, own.groups)
