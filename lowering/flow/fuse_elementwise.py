"""This pass computes a map (an elementwise nest) inside the nests that read it.

The map's result then needs no memory and no dispatch. The pass fuses only where that repeats no
real work: either the map is free to compute again, as a transpose or a broadcast is, or its
readers together read each element at most once.

    %t = transpose %w
    %n = negate %x           ->      %y = matmul %x, %w      (it reads w[j, k])
    %y = matmul %x, %t               %z = tanh (negate %x)
    %z = tanh %n
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from dataclasses import replace as with_fields
from typing import NamedTuple

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import BOOL, INDEX
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import (
    TRUE,
    Apply,
    Read,
    Scalar,
    all_of,
    loops_in,
    nodes,
    product,
    reads_in,
    rewrite,
)
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.estimates import estimate, estimated_count
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.arrivals import arrivals
from refc.lowering.linalg.builder.inlining import (
    element_at,
    through_reshapes,
    through_static_reshapes,
)
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, pass_on_hint
from refc.lowering.traversal import host_ops

# A fused nest holds about so many scalar ops at most, since compile time grows faster than size.
_MOST_NODES = 600
_MOST_FREE_NODES = 24  # A formula of so many cheap ops costs no more than a load from memory.
_FEW_POINTS = 1000  # Concatenating so few elements in each reader costs less than a dispatch.
_OUTER_PRODUCT_GROWTH = 16  # An outer product has at least so many times its operands' elements.
_TINY_LOOP = 4  # This covers pairs, coordinates and colour channels.
_MOST_PATCHES = 16  # Reflecting at all four edges of an image takes this many guarded reads.
MOST_TENSORS = 48  # One kernel reads no more than this, as OpenCL may pass it only 63 buffers.


class _Site(NamedTuple):
    """A place where a value is read: a nest that stays, and a read in terms of its loops."""

    root: Op
    read: Read


@function_pass
def fuse_elementwise(body: Block) -> None:
    """Computes a map where it is read, if that repeats no real work, so it needs no memory."""
    _Fusion(body).run()


@dataclass
class _Fusion:
    """Plans from the last op back to the first, and then rebuilds the nests that stay."""

    body: Block
    nests: dict[Op, Nest] = field(default_factory=dict)
    sites: dict[Value, dict[_Site, None]] = field(default_factory=lambda: defaultdict(dict))
    in_memory: set[Value] = field(default_factory=set)
    inlined: dict[Read, Scalar] = field(default_factory=dict)
    root_sizes: Counter[Op] = field(default_factory=Counter)
    root_tensors: dict[Op, set[Value]] = field(default_factory=lambda: defaultdict(set))
    waits: Counter[object] = field(default_factory=Counter)

    def run(self) -> None:
        ops, self.waits = host_ops(self.body), arrivals(self.body)
        self.nests = {op: op.nest for op in ops if isinstance(op, linalg.Structured)}
        free = self._free_maps()
        for op in reversed(ops):
            self._plan(op, op in free)
        self._rebuild(ops)

    def _free_maps(self) -> set[Op]:
        """Returns the maps that are as cheap to compute again as to read.

        These are views, short formulas of indices and constants, and outer products.
        """
        free, formula_sizes = set[Op](), dict[object, int]()
        sources: dict[object, int] = {}  # A free map shows so many elements that are in memory.
        epilogues = self._epilogues()  # A mask or a transpose costs nothing in an epilogue.
        for op, nest in self.nests.items():
            if nest.is_map:
                parts = nodes(nest.values)
                reads = [through_reshapes(node) for node in parts if isinstance(node, Read)]
                owners = [node.tensor.owner for node in reads if isinstance(node, Read)]
                size = sum(isinstance(node, Apply) for node in parts)
                size += sum(formula_sizes.get(owner, _MOST_FREE_NODES + 1) for owner in owners)
                if size <= _MOST_FREE_NODES and all(map(_is_cheap, parts)):
                    formula_sizes[op] = size
                from_memory = sum(owner not in formula_sizes for owner in owners)
                points = product(nest.sizes).known
                # A choice by a mask in memory is better fused with what computes that mask.
                has_mask = any(node.type is BOOL for node in reads)
                most_sources = (
                    4 if points is not None and points <= _FEW_POINTS and not has_mask else 1
                )
                is_view = from_memory <= most_sources and all(map(_only_moves, parts))
                is_better_as_epilogue = op in epilogues and not _only_widens(nest)
                if op in formula_sizes or (is_view and not is_better_as_epilogue):
                    free.add(op)
                    sources[op] = _elements_behind(reads, sources)
                elif _is_outer_product(parts, _elements_behind(reads, sources), nest):
                    free.add(op)
        return free

    def _epilogues(self) -> set[Op]:
        """Returns the contractions, and the chains of maps that alone read them, row by row."""
        found = set[Op]()
        for op, nest in self.nests.items():
            follows = nest.is_map and any(
                node.tensor.owner in found
                and node.tensor.has_one_use()
                and Counter(node.args) == Counter(nest.loops)
                and node.args[-1:] == nest.loops[-1:]
                and all_of(map(within, node.args, sizes_of(node.tensor))) is TRUE
                for node in reads_in(*nest.values)
            )
            if follows or nest.factors():
                found.add(op)
        return found

    def _plan(self, op: Op, is_free: bool) -> None:
        """Decides on `op`, whose readers are all decided, and notes where it reads in turn."""
        sites = [site for result in op.results for site in self.sites[result]]
        must_be_stored = any(result in self.in_memory for result in op.results)
        if op not in self.nests:
            if sites or must_be_stored or not isinstance(op, flow.Reshape | linalg.Fill):
                self.in_memory.update(op.operands)
                if isinstance(op, linalg.Sort | linalg.Scan):
                    self.in_memory.update(v for inner in op.blocks[0].ops for v in inner.operands)
            return
        nest = self.nests[op]
        if nest.is_map and (is_free or (not must_be_stored and self._is_read_once(op, sites))):
            size = len(nodes(nest.values))
            for root, node in sites:
                is_full = is_free and self.root_sizes[root] >= 2 * _MOST_NODES
                if not (is_full and reads_in(*nest.values)):
                    element = element_at(nest, op.results.index(node.tensor), node.args)
                    self.inlined[node] = self._note_reads(root, [element])[0]
                    self.root_sizes[root] += size - 1
                    self.root_tensors[root].discard(node.tensor)
                    pass_on_hint(op, root)
        if must_be_stored or any(site.read not in self.inlined for site in sites):
            self.in_memory.update((*op.results, *nest.destinations))
            self.nests[op] = nest.with_roots(self._note_reads(op, nest.roots))

    def _note_reads(self, root: Op, expressions: Sequence[Scalar]) -> list[Scalar]:
        direct = rewrite(expressions, lambda node: self._through_reshapes(root, node))
        for node in reads_in(*direct):
            self.sites[node.tensor][_Site(root, node)] = None
            self.root_tensors[root].add(node.tensor)
        return direct

    def _through_reshapes(self, root: Op, node: Scalar) -> Scalar:
        """Looks through reshapes. For a map, it also divides row numbers to reach a broadcast."""
        node, nest = through_reshapes(node), self.nests[root]
        if not (isinstance(node, Read) and nest.is_map):
            return node
        divided = through_static_reshapes(node)
        if divided is node or (view := self._view_behind(divided.tensor)) is None:
            return node
        long_loops = [n for n, size in enumerate(nest.sizes) if estimate(size) > _TINY_LOOP]
        divisions = (x for x in nodes(divided.args) if isinstance(x, Apply))
        keeps_rows = loops_in(*divisions).isdisjoint(long_loops[-1:])
        is_broadcast = len(loops_in(view)) < sum(
            size.known != 1 for size in sizes_of(divided.tensor)
        )
        return divided if keeps_rows and is_broadcast else node

    def _is_read_once(self, op: Op, sites: list[_Site]) -> bool:
        """Returns whether the readers can take `op` in, and would compute each element once."""
        computed = sum(self._evaluations(site) for site in sites)
        has_room = all(
            self.root_sizes[root] < _MOST_NODES and len(self.root_tensors[root]) < MOST_TENSORS
            for root, _ in sites
        )
        is_in_same_block = all(root.parent is op.parent for root, _ in sites)
        waits_alike = all(self.waits[root] == self.waits[op] for root, _ in sites)
        return (
            has_room
            and is_in_same_block
            and waits_alike
            and (computed <= estimated_count(self.nests[op].sizes) or self._is_patchwork(op, sites))
        )

    def _evaluations(self, site: _Site) -> int:
        """Returns how often a read is evaluated. A schedule hoists it out of a tiny last loop."""
        nest = self.nests[site.root]
        is_tiny = nest.is_map and nest.sizes and estimate(nest.sizes[-1]) <= _TINY_LOOP
        is_hoisted = is_tiny and len(nest.sizes) - 1 not in loops_in(site.read)
        return estimated_count(nest.sizes[:-1] if is_hoisted else nest.sizes)

    def _is_patchwork(self, op: Op, sites: list[_Site]) -> bool:
        """Returns whether `op` joins parts of one tensor, for one map that joins parts of that.

        Reflected or wrapped padding is such a chain, in which each element takes only one read.
        """
        reads, (root, *others) = reads_in(*self.nests[op].values), {root for root, _ in sites}
        return (
            not others
            and all(
                self.nests[x].is_map and all(map(_only_moves, nodes(self.nests[x].values)))
                for x in (op, root)
            )
            and len({self._viewed(x.tensor) for x in reads}) == 1
            and len(reads) * len(sites) <= _MOST_PATCHES
        )

    def _viewed(self, tensor: Value) -> Value:
        """Returns the tensor of which this one is a slice or a reversal, or else this one."""
        while (view := self._view_behind(tensor)) is not None:
            tensor = view.tensor
        return tensor

    def _view_behind(self, tensor: Value) -> Read | None:
        """Returns the read that is all there is to a map, if the tensor comes from such a map."""
        nest = self.nests.get(op) if isinstance(op := tensor.owner, Op) else None
        return nest.values[0] if nest and nest.is_map and isinstance(nest.values[0], Read) else None

    def _rebuild(self, ops: list[Op]) -> None:
        new: dict[Value, Value] = {}
        for op in ops:
            if op in self.nests and op.results[0] in self.in_memory:
                nest = self.nests[op]
                roots = self._expanded(nest.roots, new)
                destinations = tuple(new.get(value, value) for value in nest.destinations)
                fused = with_fields(nest.with_roots(roots), destinations=destinations)
                # A copy would keep a loop from updating the original in place.
                originals = copied_by(fused) if op.parent is not self.body else []
                results = originals or emit_nest(Inserter(op), fused)
                for old, result in zip(op.results, results, strict=True):
                    old.replace_all_uses_with(result)
                    new[old] = result

    def _expanded(self, roots: tuple[Scalar, ...], new: dict[Value, Value]) -> list[Scalar]:
        """Returns `roots` with the fused maps put in, and reading the rebuilt nests in `new`."""
        done: dict[Scalar, Scalar] = {}
        stack = list(roots)
        while stack:
            node = stack[-1]
            inlined = self.inlined.get(node) if isinstance(node, Read) else None
            parts = node.args if inlined is None else (inlined,)
            if missing := [part for part in parts if part not in done]:
                stack += missing
                continue
            stack.pop()
            args = tuple(done[part] for part in parts)
            if inlined is not None:
                done[node] = args[0]
            elif isinstance(node, Read):
                done[node] = Read(node.type, args, new.get(node.tensor, node.tensor))
            else:
                done[node] = node.with_args(args)
        return [done[root] for root in roots]


def copied_by(nest: Nest) -> list[Value]:
    """Returns the tensors that a map gives as they are, if that is all that it does."""
    sources = [x.tensor for x in nest.values if isinstance(x, Read) and x.args == nest.loops]
    is_copy = nest.is_map and len(sources) == len(nest.values)
    return sources if is_copy and all(sizes_of(x) == nest.sizes for x in sources) else []


def _elements_behind(reads: list[Scalar], views: dict[object, int]) -> int:
    tensors = {node.tensor for node in reads if isinstance(node, Read)}
    return sum(views.get(x.owner, estimated_count(sizes_of(x))) for x in tensors)


def _is_outer_product(parts: list[Scalar], elements: int, nest: Nest) -> bool:
    """Returns whether the nest is an op or two on tensors far smaller than its result."""
    steps = [node for node in parts if isinstance(node, Apply)]
    return (
        len(steps) <= 2
        and all(map(_is_cheap, steps))
        and _OUTER_PRODUCT_GROWTH * elements <= estimated_count(nest.sizes)
    )


def _only_widens(nest: Nest) -> bool:
    """Returns whether the map converts to a type that is no narrower.

    A narrowed tensor is better stored so, since tensor cores can then load it as it is.
    """
    value = nest.values[0]
    is_cast = isinstance(value, Apply) and value.primitive != "select"
    return is_cast and value.type.bits >= value.args[0].type.bits


def _only_moves(node: Scalar) -> bool:
    """Returns whether the node only finds or converts an element, and computes nothing on it."""
    if not isinstance(node, Apply) or node.primitive in ("select", "convert", "bitcast"):
        return not isinstance(node, Read) or not reads_in(*node.args)
    return node.args[0].type is INDEX or (node.type is BOOL and node.primitive == "and")


def _is_cheap(node: Scalar) -> bool:
    if not (isinstance(node, Apply) and node.type.is_float):
        return True
    return node.primitive in ("add", "sub", "mul", "select", "convert")
