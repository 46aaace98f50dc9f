"""This pass fuses maps into their readers even though that repeats work (rematerialization).

On a GPU, arithmetic costs less than memory traffic or a launch. The pass looks only at the maps
that `form-dispatches` would leave to be written to memory. The chief case is dequantization,
where a product then reads the narrow weights themselves:

    %w = convert(%int8) * %scale        %y = matmul %x, (convert(%int8) * %scale)
    %y = matmul %x, %w            ->
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, captures
from refc.dialects.core.types import element_of
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import (
    Apply,
    Loop,
    Read,
    Scalar,
    loops_in,
    nodes,
    reads_in,
    rewrite,
    substitute,
)
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.arrivals import arrivals
from refc.lowering.flow.form_dispatches import group_ops
from refc.lowering.flow.fuse_elementwise import MOST_TENSORS
from refc.lowering.linalg.builder.inlining import element_at, rejoined, through_static_reshapes
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, pass_on_hint, replace
from refc.lowering.traversal import CONTROL_FLOW, host_blocks, host_ops

_CHEAP = ("add", "sub", "mul", "neg", "abs", "min", "max", "select", "convert", "bitcast")
_FUNCTION_COST = 16  # An exp or a division takes about so many instructions.
_MOST_COST = 48  # A formula is repeated only if it takes no more instructions than this.
_MOST_NODES = 150  # The schedule of a larger reader gives up its vector loads.
_MOST_READS = 4  # Readers other than contractions may compute each element so many times.
_LAUNCH_COST = 1 << 23  # A GPU runs so many instructions in well under the time of a launch.
_MOST_ENCODED_SHARE = 0.6  # A map decodes if its sources have at most this share of its bytes.
_THIN_ROWS = 4  # A product of up to so many rows reads each weight only a few times.
_TALL_ROWS = 512  # A product of so many rows is bound by arithmetic, and not by memory.


@function_pass
def recompute_maps(body: Block) -> None:
    """Computes a map in each nest that reads it, if it decodes, is small, or saves memory."""
    _Recomputation(body).run()


class _Recomputation:
    def __init__(self, body: Block) -> None:
        self.body, self.waits, ops = body, arrivals(body), host_ops(body)
        self.nests: dict[Op, Nest] = {
            op: op.nest for op in ops if isinstance(op, linalg.Structured)
        }
        self.readers: dict[Value, dict[Op, None]] = defaultdict(dict)
        self.needed: set[Value] = set()  # These must be in memory, whatever the nests do.
        self.updated: set[Value] = set()
        self.changed: set[Op] = set()
        for op in ops:
            if nest := self.nests.get(op):
                self._note_reads(op, nest.roots)
                self.updated.update(map(_before_reshapes, nest.destinations))
                self.needed.update(_sources(nest.initial), map(_before_reshapes, nest.destinations))
            elif type(op) is not flow.Reshape:
                inner = () if isinstance(op, CONTROL_FLOW) else captures(op)
                self.needed.update(map(_before_reshapes, (*op.operands, *inner)))

    def _note_reads(self, reader: Op, roots: Sequence[Scalar]) -> None:
        for source in _sources(roots):
            self.readers[source][reader] = None

    def run(self) -> None:
        alone, long = set[object](), set[object]()
        for block in host_blocks(self.body):
            for group in group_ops(block, self.waits):
                if group.kind is flow.DispatchKind.MAP:
                    alone.update(group.ops)
                long.update(result.owner for result in group.too_large_for_scratch())
        maps = [
            op
            for op, nest in self.nests.items()
            if nest.is_map and (op in alone or op in long) and self.needed.isdisjoint(op.results)
            # A later read of a tensor that a scatter updates would force a copy of it.
            if self.updated.isdisjoint(_sources(nest.values))
        ]
        decoders = self._decoders(maps)
        for op in reversed(maps):
            readers = list({x: None for result in op.results for x in self.readers[result]})
            if self._is_profitable(op, readers, op in decoders, op in long):
                self._inline(op, readers)
        for op in reversed(self.nests):  # In this order, no nest reads a replaced value.
            if op in self.changed:
                replace(op, emit_nest(Inserter(op), self.nests[op]))

    def _decoders(self, maps: Sequence[Op]) -> set[Op]:
        """Returns the chains of cheap maps that make many bytes out of few."""
        behind: dict[Value, set[Value]] = {}
        for op in maps:
            if _cost(values := self.nests[op].values, math.inf) <= _MOST_COST:
                leaves = {x for source in _sources(values) for x in behind.get(source, [source])}
                behind.update(dict.fromkeys(op.results, leaves))
        found, feeding = set[Op](), set[Value]()
        for op in (op for op in reversed(maps) if op.results[0] in behind):
            shrinks = _bytes(behind[op.results[0]]) <= _MOST_ENCODED_SHARE * _bytes(op.results)
            if shrinks or not feeding.isdisjoint(op.results):
                found.add(op)
                feeding.update(_sources(self.nests[op].values))
        return found

    def _is_profitable(
        self, op: Op, readers: Sequence[Op], decodes: bool, is_long_row: bool
    ) -> bool:
        nest, others = self.nests[op], {reader: self.nests[reader] for reader in readers}
        points, cost = estimated_count(nest.sizes), _cost(nest.values, _FUNCTION_COST)
        computed = {x: estimated_count(y.sizes) * len(_reads_of(op, y)) for x, y in others.items()}
        products = [reader for reader in readers if others[reader].factors()]
        reads = sum(n for reader, n in computed.items() if reader not in products) / max(points, 1)
        if any(x.parent is not op.parent for x in readers if not (decodes and x in products)):
            return False
        if decodes or is_long_row:
            # Tensor cores outrun the decoding, which a tall product repeats for each block of rows.
            is_for_tensor_cores = element_of(op.results[0]).bits == 16
            if is_for_tensor_cores and any(computed[x] >= _TALL_ROWS * points for x in products):
                return False
            return reads <= _MOST_READS and cost <= 4 * _MOST_COST
        if cost > _MOST_COST or not all(_is_thin(others[reader]) for reader in products):
            return False
        is_static = all(size.known is not None for x in others.values() for size in x.sizes)
        if is_static and cost * sum(computed.values()) <= _LAUNCH_COST:
            return True
        own, behind = _bytes(op.results), _bytes(_sources(nest.values))
        saves_bytes = reads * behind <= behind + (reads + 1) * own
        return not products and reads <= _MOST_READS and saves_bytes

    def _inline(self, op: Op, readers: Sequence[Op]) -> None:
        """Fuses `op` into all its readers, or into none if one of them cannot take it."""
        nest, fused = self.nests[op], {}
        for reader in readers:
            other, formulas = self.nests[reader], dict[Scalar, Scalar]()
            for node in _reads_of(op, other):
                direct = through_static_reshapes(node)
                if direct.tensor not in op.results:
                    return
                formulas[node] = element_at(nest, op.results.index(direct.tensor), direct.args)
            roots = rewrite(substitute(other.roots, formulas), rejoined)
            has_room = len(nodes(roots)) <= _MOST_NODES and len(_sources(roots)) <= MOST_TENSORS
            # To write the reader anew would copy what it starts from.
            if not has_room or reads_in(*other.initial) or self.waits[reader] != self.waits[op]:
                return
            fused[reader] = other.with_roots(roots)
            if _reads_of(op, fused[reader]):  # One read was in the index of another.
                return
        for source in _sources(nest.values):
            del self.readers[source][op]
        for reader, other in fused.items():
            self.nests[reader] = other
            self._note_reads(reader, other.roots)
            pass_on_hint(op, reader)
        self.changed.update(fused)
        self.changed.discard(op)


def _before_reshapes(value: Value) -> Value:
    while type(op := value.owner) is flow.Reshape:
        value = op.source
    return value


def _sources(roots: Sequence[Scalar]) -> list[Value]:
    return list({_before_reshapes(node.tensor): None for node in reads_in(*roots)})


def _reads_of(op: Op, nest: Nest) -> list[Read]:
    return [node for node in reads_in(*nest.roots) if _before_reshapes(node.tensor).owner is op]


def _bytes(tensors: Iterable[Value]) -> int:
    return sum(estimated_count(sizes_of(x)) * element_of(x).bytes for x in tensors)


def _cost(values: Sequence[Scalar], function_cost: float) -> float:
    """Estimates the instructions that one element takes."""

    def own(node: Scalar) -> float:
        is_function = (
            isinstance(node, Apply) and node.type.is_float and node.primitive not in _CHEAP
        )
        return function_cost if is_function else isinstance(node, Apply | Read)

    return sum(map(own, nodes(values)))


def _is_thin(product: Nest) -> bool:
    """Returns whether the product reads each element of one factor only a few times."""
    loops = [loop for loop in product.loops if isinstance(loop, Loop)]
    followed = map(loops_in, product.factors() or ())
    sharers = ([x.size for x in loops if x.position not in own] for own in followed)
    return any(estimated_count(sizes) <= _THIN_ROWS for sizes in sharers)
