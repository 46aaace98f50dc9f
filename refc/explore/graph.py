"""Builds the graph of each function's dispatches, and finds which source ops each one computes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, last_op, ops_of, walk, yielded
from refc.dialects.upstream import arith, scf, tensor
from refc.dialects.upstream.func import Func, Function
from refc.explore.origins import Origins
from refc.explore.panes import executables_of
from refc.lowering.traversal import host_ops

T = TypeVar("T")


@dataclass
class Node:
    # The kinds are "dispatch", "host call", "host read", "transfer", "argument" and "result".
    kind: str
    name: str
    types: str
    origin: int
    location: str | None = None
    computes: list[int] = field(default_factory=list)  # These are origins.
    kernel: int | None = None
    reads: list[int] = field(default_factory=list)  # These index the nodes of the same function.


class Dataflow:
    """Records the program's dataflow before lowering, to tell later where a fused op went.

    A fused op keeps only one location, so locations alone cannot tell that.
    """

    def __init__(self, module: ModuleOp, origins: Origins) -> None:
        self._origins = origins
        self._producers: dict[int | None, list[int | None]] = defaultdict(list)
        self._parents: dict[int | None, list[int | None]] = {}
        for op in walk(module):
            producers = [x.owner for x in op.operands if isinstance(x.owner, Op)]
            if not isinstance(op, Function):
                producers += (inner for block in op.blocks for inner in ops_of(block))
            self._producers[origins.of(op)] = list(map(origins.of, producers))
            if parent := op.parent_op():
                self._parents[origins.of(op)] = [origins.of(parent)]

    def assign(self, ops: Iterable[Op]) -> dict[Op, list[int]]:
        """Returns the origins that each of `ops` computes.

        The op's own origins come first. They are followed by those of their transitive producers
        that belong to none of `ops`, since these must have been fused in.
        """
        own = {op: {self._origins.of(x) for x in _working_parts(op)} for op in ops}
        taken = set[int | None]().union(*own.values())
        # Control flow belongs to no dispatch.
        taken = _reachable(taken, lambda origin: self._parents.get(origin, ()))
        return {op: self._with_fused_producers(start, taken) for op, start in own.items()}

    def _with_fused_producers(self, start: set[int | None], taken: set[int | None]) -> list[int]:
        found = _reachable(start, lambda origin: set(self._producers[origin]) - taken)
        known = (origin for origin in found if origin is not None)
        return sorted(known, key=lambda origin: (origin not in start, origin))


def _reachable(start: Iterable[T], successors: Callable[[T], Iterable[T]]) -> set[T]:
    stack = list(found := set(start))
    while stack:
        fresh = set(successors(stack.pop())) - found
        found |= fresh
        stack += fresh
    return found


def _working_parts(op: Op) -> list[Op]:
    if not isinstance(op, flow.Dispatch):
        return [op]
    kinds = linalg.Structured | linalg.Sort | linalg.Scan | linalg.Fft | linalg.SmallMatrices
    return [x for x in ops_of(op.function.body) if isinstance(x, kinds)]


def does_work(op: Op) -> bool:
    return type(op) in (flow.Dispatch, flow.HostCall, flow.Transfer)


def nodes_of(
    module: ModuleOp, function: Func, origins: Origins, computed: Mapping[Op, list[int]]
) -> list[Node]:
    """Returns the graph of a function at the end of the flow phase.

    Each node becomes a new origin, which the commands that are lowered from it inherit.
    """
    kernels, body = executables_of(module), function.body

    def node_of_op(op: Op) -> Node:
        kind, name, kernel = "transfer", "transfer", None
        if isinstance(op, flow.Dispatch):
            kind, name, kernel = "dispatch", op.callee, kernels[op.function]
        elif isinstance(op, flow.HostCall):
            kind, name = "host call", op.target
        elif isinstance(op, tensor.Extract):
            kind = name = "host read"
        types, origin = _types(op.results), origins.begin_at(op)
        return Node(kind, name, types, origin, op.where, computed.get(op, []), kernel)

    def node_of_value(kind: str, number: int, value: Value, op: Op) -> Node:
        origin = origins.add(origins.source_lines_of(op))
        return Node(kind, f"{kind} {number}", _types([value]), origin)

    ops = [op for op in host_ops(body) if does_work(op) or isinstance(op, tensor.Extract)]
    nodes = [node_of_value("argument", n, x, function) for n, x in enumerate(body.args)]
    nodes_by_value: dict[Value, int] = {x: n for n, x in enumerate(body.args)}
    nodes_by_value |= {x: n for n, op in enumerate(ops, len(nodes)) for x in op.results}
    nodes += map(node_of_op, ops)
    nodes += (node_of_value("result", n, x, last_op(body)) for n, x in enumerate(yielded(body)))
    read = [*([] for _ in body.args), *(op.operands for op in ops), *([x] for x in yielded(body))]
    for node, values in zip(nodes, read, strict=True):
        seen = _reachable(values, lambda x: () if x in nodes_by_value else _sources(x))
        node.reads = sorted({nodes_by_value[x] for x in seen if x in nodes_by_value})
    return nodes


def _types(values: Iterable[Value]) -> str:
    return ", ".join(str(x.type).removeprefix("tensor<").removesuffix(">") for x in values)


def _sources(value: Value) -> Iterable[Value]:
    """Returns the values that a reshape, control flow or scalar arithmetic makes `value` from."""
    owner = value.owner
    op = owner.parent_op() if isinstance(owner, Block) else owner
    assert isinstance(op, Op)
    position = (owner.args if isinstance(owner, Block) else op.results).index(value)
    if isinstance(op, scf.While):
        return op.inits[position], yielded(op.after)[position]
    if isinstance(op, scf.IndexSwitch):
        return [yielded(block)[position] for block in op.blocks]
    return op.operands if isinstance(op, flow.Reshape | flow.Barrier | arith.Arithmetic) else ()
