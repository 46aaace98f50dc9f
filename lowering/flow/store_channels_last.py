"""This pass stores the activations of a convolutional network with their channels last.

With channels last, a convolution's vectors run along the channels. They are then full on an image
of any size, padding needs no masks, and a 1x1 convolution is a plain matmul. A nest is a formula
of indices, so the pass only permutes its loops and the indices of its reads:

    a[n, f, h, w] = conv(x[n, c, h + i, w + j])        a[n, h, w, f] = conv(x[n, c, h + i, w + j])
    b[n, f, h, w] = conv(a[n, c, h + i, w + j])   ->   b[n, h, w, f] = conv(a[n, h + i, w + j, c])
    y[n, f, h, w] = relu(b[n, f, h, w])                y[n, f, h, w] = relu(b[n, h, w, f])

Arguments and results keep their order. An elementwise op at either end converts as it goes, and
any other op there gets a transposing copy. A network changes only if its work outweighs those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.linalg import Nest
from refc.dialects.linalg.nest import combiners, loops_over
from refc.dialects.scalar.expression import (
    ZERO,
    Loop,
    Read,
    Scalar,
    read,
    reads_in,
    rewrite,
)
from refc.dialects.scalar.indices import loops_at
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.convolutions import (
    Channels,
    Dims,
    are_last,
    dims_along,
    points_of,
    reshaped_dims,
)
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.cleanup import function_pass
from refc.lowering.linalg.builder.nests import emit_nest, emit_reshape
from refc.lowering.linalg.fold_weights import folded_into_constant
from refc.lowering.rewriting import Inserter
from refc.lowering.traversal import host_ops

# Channels last saves about as much on so many multiply-adds as it costs to transpose an element.
_PRODUCTS_PER_CONVERSION = 24
_POINTWISE_DISCOUNT = 4  # A 1x1 convolution is a matmul in either order, and gains so much less.
# A lone convolution and a filter's gradient gain only if their channels fill the widest vector.
_FULL_VECTOR = 16


@function_pass
def store_channels_last(body: Block) -> None:
    """Moves the channels of a convolutional network's activations to the last dimension."""
    ops = host_ops(body)
    nests: dict[Op, Nest] = {op: op.nest for op in ops if isinstance(op, linalg.Generic)}
    channels = Channels(nests, [op for op in ops if type(op) is flow.Reshape])
    chosen = {
        value for network in _networks(channels) if _pays(network, channels) for value in network
    }
    if chosen:
        permuted = _permuted(ops, chosen, channels)
        _Rewriter(channels, chosen, permuted).run(ops)


def _networks(channels: Channels) -> Iterator[list[Value]]:
    """Yields each set of tensors with channels that ops link to one another."""
    seen = set[Value]()
    for first in channels.dims:
        network = [] if first in seen else [first]
        seen.add(first)
        for value in network:
            for op in channels.neighbours[value]:
                linked = {*channels.sources[op], *op.results} & channels.dims.keys() - seen
                network += linked
                seen |= linked
        if network:
            yield network


def _pays(network: list[Value], channels: Channels) -> bool:
    """Returns whether the convolutions gain more than the conversions at the ends cost."""
    ops = {op for value in network for op in channels.neighbours[value] if op in channels.nests}
    convolutions = {op: x for op, x in channels.convolutions.items() if op in ops}
    narrow = {x for x in network if points_of(sizes_of(x), channels.dims[x]) < _FULL_VECTOR}
    gradients = (op for op in ops if _multiplies_activations(channels.nests[op], channels))
    if any(narrow.intersection(channels.sources[op]) for op in gradients):
        return False
    ends = [x for x in network if not _is_computed(x, channels) or _has_outside_use(x, channels)]
    if len(convolutions) < 2:
        return not (ends or narrow)
    work = sum(
        estimated_count(channels.nests[op].sizes) / (1 if roles.taps else _POINTWISE_DISCOUNT)
        for op, roles in convolutions.items()
    )
    return work >= _PRODUCTS_PER_CONVERSION * sum(estimated_count(sizes_of(x)) for x in ends)


def _multiplies_activations(nest: Nest, channels: Channels) -> bool:
    reads = [{node.tensor for node in reads_in(factor)} for factor in nest.factors() or ()]
    return bool(reads) and not any(map(channels.dims.keys().isdisjoint, reads))


def _is_computed(value: Value, channels: Channels) -> bool:
    """Returns whether the op that gives `value` could give it with its channels last."""
    if isinstance(op := value.owner, flow.Reshape):
        return _keeps_channels(op, channels) and _is_computed(op.source, channels)
    if not isinstance(op, Op) or op not in channels.loops:
        return False
    return all(channels.dims.get(result) == channels.dims[value] for result in op.results)


def _keeps_channels(op: flow.Reshape, channels: Channels) -> bool:
    if type(op) is not flow.Reshape or not (dims := channels.dims.get(op.source)):
        return False
    moved = reshaped_dims(dims, sizes_of(op.source), sizes_of(op.result))
    return moved == channels.dims.get(op.result)


def _has_outside_use(value: Value, channels: Channels) -> bool:
    users = (use.operation for use in value.uses)
    return not all(
        _keeps_channels(op, channels) if isinstance(op, flow.Reshape) else _is_in_nest(op, channels)
        for op in users
    )


def _is_in_nest(op: object, channels: Channels) -> bool:
    """Returns whether `op` is a nest, or is in the body of one."""
    return isinstance(op, Op) and (op in channels.nests or op.parent_op() in channels.nests)


def _permuted(ops: Sequence[Op], chosen: set[Value], channels: Channels) -> set[Value]:
    """Returns the chosen tensors that their ops will give with channels last.

    A reshape or an elementwise op that only feeds the outside stays, and so is the conversion.
    """
    permuted, wanted = set[Value](), set[Value]()
    for op in reversed(ops):
        nest = channels.nests.get(op)
        if op.results and all(x in chosen and _is_computed(x, channels) for x in op.results):
            can_convert = nest is None or all(
                _is_elementwise(x, nest) for x in _reads(nest, chosen)
            )
            if not can_convert or not wanted.isdisjoint(op.results):
                permuted.update(op.results)
        if nest or not permuted.isdisjoint(op.results):
            wanted.update(channels.sources[op])
    return permuted


def _reads(nest: Nest, tensors: set[Value]) -> list[Read]:
    return [node for node in reads_in(*nest.roots) if node.tensor in tensors]


def _is_elementwise(node: Read, nest: Nest) -> bool:
    is_plain = all(index is ZERO or isinstance(index, Loop) for index in node.args)
    return nest.is_map and is_plain


def _moved_last(dims: Dims, among: range) -> list[int]:
    return sorted(among, key=dims.__contains__)


def _transposed(host: Inserter, value: Value, order: Sequence[int]) -> Value:
    """Emits a copy whose dimension `d` is dimension `order[d]` of `value`."""
    sizes = tuple(sizes_of(value)[d] for d in order)
    loops = loops_over(sizes)
    element = read(value, (loops[order.index(d)] for d in range(len(order))))
    [copy] = emit_nest(host, Nest(sizes, len(sizes), (element,)))
    return folded_into_constant(copy)


@dataclass
class _Rewriter:
    """Rebuilds, in order, each op that reads or writes a tensor whose channels move."""

    channels: Channels
    chosen: set[Value]
    permuted: set[Value]
    # This maps a result of an op that was rebuilt to its successor, permuted or not.
    new: dict[Value, Value] = field(default_factory=dict)
    copies: dict[tuple[Value, Dims, Block | None], Value] = field(default_factory=dict)

    def run(self, ops: Sequence[Op]) -> None:
        for op in ops:
            nest = self.channels.nests.get(op)
            is_permuted = not self.permuted.isdisjoint(op.results)
            if isinstance(op, flow.Reshape) and is_permuted:
                self._replace(op, [self._reshape(op)])
            elif is_permuted or (nest and _reads(nest, self.chosen)):
                self._replace(op, self._nest(op, is_permuted))

    def _order(self, value: Value) -> list[int]:
        return _moved_last(self.channels.dims[value], range(len(sizes_of(value))))

    def _replace(self, op: Op, results: Sequence[Value]) -> None:
        """Notes the new results. A copy in the old order serves the ops that are not rebuilt."""
        for old, result in zip(op.results, results, strict=True):
            self.new[old] = result
            if old not in self.permuted:
                old.replace_all_uses_with(result)
            elif self._needs_old_order(old):
                order = self._order(old)
                inverse = [order.index(d) for d in range(len(order))]
                old.replace_all_uses_with(_transposed(Inserter(op), result, inverse))

    def _needs_old_order(self, value: Value) -> bool:
        users = (use.operation for use in value.uses)
        return not all(
            op.result in self.permuted
            if isinstance(op, flow.Reshape)
            else _is_in_nest(op, self.channels)
            for op in users
        )

    def _reshape(self, op: flow.Reshape) -> Value:
        sizes = [sizes_of(op.result)[d] for d in self._order(op.result)]
        return emit_reshape(Inserter(op), self.new[self.channels.sources[op][0]], sizes)

    def _nest(self, op: Op, is_permuted: bool) -> Sequence[Value]:
        nest, channel_loops = self.channels.nests[op], self.channels.loops.get(op, Dims())
        order = self._order(op.results[0]) if is_permuted else list(range(nest.parallel))
        may_reorder = not nest.is_map and combiners(nest.values)
        order += _moved_last(
            channel_loops if may_reorder else Dims(), range(nest.parallel, len(nest.sizes))
        )
        sizes = tuple(nest.sizes[n] for n in order)
        moved = loops_at((nest.loops[n] for n in order), loops_over(sizes))
        converted = self._converted_reads(op)

        def change(node: Scalar) -> Scalar:
            if not isinstance(node, Read):
                return node
            tensor = self.new.get(node.tensor, node.tensor)
            if node.tensor in self.permuted:
                dims = self.channels.dims[node.tensor]
            elif dims := converted.get(node.tensor, Dims()):
                tensor = self._copy(op, tensor, dims)
            return read(tensor, (node.args[d] for d in _moved_last(dims, range(len(node.args)))))

        rebuilt = Nest(sizes, nest.parallel, nest.values, nest.initial)
        return emit_nest(Inserter(op), rebuilt.with_roots(rewrite(nest.roots, change, moved)))

    def _converted_reads(self, op: Op) -> dict[Value, Dims]:
        """Returns the channels of each tensor that `op` should read from a transposed copy."""
        nest, roles = self.channels.nests[op], self.channels.convolutions.get(op)
        found = {
            node.tensor: self.channels.dims[node.tensor]
            for node in _reads(nest, self.chosen)
            if op in self.channels.loops and not _is_elementwise(node, nest)
        }
        # A dense filter is packed for its product. That of a group is read as it is stored.
        if roles and roles.groups:
            outputs = Dims(n for n in roles.channels if n < nest.parallel)
            found |= {node.tensor: dims_along(node, outputs) for node in reads_in(roles.filter)}
        return {x: dims for x, dims in found.items() if not are_last(dims, sizes_of(x))}

    def _copy(self, op: Op, value: Value, dims: Dims) -> Value:
        if (key := (value, dims, op.parent)) not in self.copies:
            order = _moved_last(dims, range(len(sizes_of(value))))
            self.copies[key] = _transposed(Inserter(op), value, order)
        return self.copies[key]
