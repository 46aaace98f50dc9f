"""Splits a graph of ATen ops into the parts that refc compiles, and what stays with PyTorch.

An op with no rule stays with PyTorch, and the graph is cut there. The views that lead to such an op
or to an output stay too, so that each output has the strides and the aliases that PyTorch expects.

    y = mm(x, w)                 y, = part_0(x, w)
    z = custom(y)        ->      z = custom(y)
    return t(relu(z))            r, = part_1(z)
                                 return t(r)
"""

import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from refc.artifact_cache import cached_answer
from refc.collector import collecting_seldom
from refc.errors import FallbackWarning
from refc.frontends.torch.fingerprints import Fingerprint
from refc.frontends.torch.graphs import CompiledGraph, Options, Updates
from refc.frontends.torch.sources import source_of
from refc.frontends.torch.tensors import SYMBOLIC
from refc.frontends.torch.trees import sizes_of

aten = torch.ops.aten
Writes = list[tuple[fx.Node, fx.Node]]  # These pair each overwritten input with its new value.
_WARNED: dict[Any, Any] = {}  # Python records here the warnings that it has shown.


@collecting_seldom()
def compile_graph(
    graph: fx.GraphModule,
    options: Options,
    weights: Collection[int],
    updates: Updates,
    resets_modes: bool = False,
) -> Callable[..., Any]:
    """Compiles a graph. `weights` are the inputs to pack, and `updates` maps outputs to inputs.

    With `resets_modes`, the ops that are left to PyTorch run without gradients and autocast.
    """
    partition = _Partition(graph, options, weights, updates)
    is_needed = resets_modes and partition.leaves_ops_outside
    return partial(_without_modes, partition.function) if is_needed else partition.function


def _without_modes(function: Callable[..., Any], *inputs: Any) -> Any:
    with torch.no_grad(), torch._C._DisableAutocast():
        return function(*inputs)


class _Partition:
    def __init__(
        self, graph: fx.GraphModule, options: Options, weights: Collection[int], updates: Updates
    ) -> None:
        self._graph, self._options = graph, options
        placeholders, output = graph.graph.find_nodes(op="placeholder"), graph.graph.output_node()
        self._weights = {placeholders[n] for n in weights}
        self._symbol_sources = _sources_of_symbols(graph.graph)
        self._fallbacks = _fallbacks(graph)
        self._stages = _stages(graph.graph, self._fallbacks)
        self._outer, self._attributes = fx.Graph(), dict[str, Any]()
        self._copies = {x: self._outer.node_copy(x) for x in placeholders}
        outputs = list(output.args[0])
        written = [(placeholders[updates[n]], outputs[n]) for n in updates]
        kept = [x for n, x in enumerate(outputs) if n not in updates and isinstance(x, fx.Node)]
        last = max(self._stages.values(), default=0)
        self._outside, self._exported = set[fx.Node](), dict[fx.Node, None]()
        self._leave_outside([*kept, *self._fallbacks])
        parts = {
            stage: self._contents(stage, written if stage == last else [])
            for stage in range(last, -1, -1)
        }
        for stage in range(last + 1):
            self._call_part(stage, *parts[stage], written if stage == last else [])
        results = [None if n in updates else x for n, x in enumerate(outputs)]
        self._outer.output(fx.map_arg(results, self._value_of))
        self.leaves_ops_outside = any(x.op == "call_function" for x in self._outside)
        self.function: Callable[..., Any] = fx.GraphModule(self._attributes, self._outer).forward

    def _leave_outside(self, nodes: Iterable[fx.Node]) -> None:
        """Leaves the views that lead to `nodes` to PyTorch, and exports their sources."""
        pending = list(nodes)
        for node in pending:
            if _is_none(node) and node not in self._fallbacks:
                continue
            if node in self._fallbacks or _moves_no_data(node) or node.op != "call_function":
                if node not in self._outside:
                    self._outside.add(node)
                    pending += node.all_input_nodes
            else:
                self._exported[node] = None

    def _contents(self, stage: int, written: Writes) -> tuple[list[fx.Node], list[fx.Node]]:
        """Returns a part's inputs and nodes, once the later parts have said what they need."""
        own = [x for x, n in self._stages.items() if n == stage and x not in self._fallbacks]
        pending = [x for x in own if x in self._exported or (x.op != "output" and _is_check(x))]
        pending += [x for pair in written for x in pair]
        inputs, nodes = dict[fx.Node, None](), set[fx.Node]()
        for node in pending:
            if node in inputs or node in nodes:
                continue
            is_own = self._stages.get(node) == stage or _moves_no_data(node)
            if node.op == "get_attr" or (is_own and node not in self._fallbacks):
                nodes.add(node)
                pending += node.all_input_nodes
            else:
                inputs[node] = None
        known = {symbol for node in inputs for symbol in _bare_symbols(node)}
        for node in [*inputs, *nodes]:
            for symbol in _symbols(node) - known:
                source = self._symbol_sources[symbol]
                if self._stages.get(source, -1) < stage and source not in nodes:
                    inputs[source] = None
                known.add(symbol)
        self._leave_outside(inputs)
        order = list(self._graph.graph.nodes)
        return [x for x in order if x in inputs], [x for x in order if x in nodes]

    def _call_part(
        self, stage: int, inputs: list[fx.Node], nodes: list[fx.Node], written: Writes
    ) -> None:
        """Compiles one part and adds its call to the outer graph.

        Tensors are permuted into memory order as they cross, so that none is copied.
        """
        if nodes or written:
            part, copies, arguments = fx.Graph(), dict[fx.Node, fx.Node](), []
            targets = [target for target, _ in written]
            orders = {x: None if x in targets else _memory_order(x) for x in inputs}
            for node, order in orders.items():
                copies[node] = part.placeholder(node.name)
                example = node.meta["val"]
                copies[node].meta["val"] = example.permute(order) if order else example
                # A weight stays itself, so that the part can tell quickly that it has not changed.
                value = self._value_of(node)
                arguments.append(value if node in self._weights else self._permute(value, order))
            for node, order in orders.items():
                copies[node] = _permute_node(copies[node], _inverse(order))
            for node in nodes:
                copies[node] = part.node_copy(node, copies.__getitem__)
            results = {x: _memory_order(x) for x in self._exported if self._stages[x] == stage}
            dense = [_permute_node(copies[node], order) for node, order in results.items()]
            part.output([*dense, *(copies[value] for _, value in written)])
            self._attributes[name := f"part_{stage}"] = CompiledGraph(
                fx.GraphModule(self._graph, part),
                self._options,
                {n: orders[node] for n, node in enumerate(inputs) if node in self._weights},
                {len(dense) + n: inputs.index(target) for n, target in enumerate(targets)},
            )
            function = self._outer.get_attr(name)
            call = self._outer.call_function(operator.call, (function, *arguments))
            for position, (node, order) in enumerate(results.items()):
                result = self._outer.call_function(operator.getitem, (call, position))
                self._copies[node] = self._permute(result, _inverse(order))
        for node in self._fallbacks:
            if self._stages[node] == stage:
                self._value_of(node)

    def _permute(self, node: fx.Node, order: list[int] | None) -> fx.Node:
        return self._outer.call_method("permute", (node, order)) if order else node

    def _value_of(self, node: fx.Node) -> Any:
        """Returns the node's copy in the outer graph, and makes it if need be."""
        if node not in self._copies:
            if node.op == "get_attr":
                self._attributes[node.target] = operator.attrgetter(node.target)(self._graph)
            elif _is_none(node) and node not in self._fallbacks:
                return None
            copy = self._copies[node] = self._outer.node_copy(node, self._value_of)
            # An input may have other strides than its example.
            if copy.target is aten.view.default:
                copy.target = aten.reshape.default
        return self._copies[node]


def _objections(graph: fx.Graph, fingerprint: Fingerprint) -> list[str | None]:
    """Returns why each node cannot be lowered, or None. Repeated layers are tried only once."""
    from refc.frontends.torch.aten import why_not  # A warm start needs no compiler.

    kinds = {x: fingerprint.kind_of(x) for x in graph.nodes if x.op == "call_function"}
    samples = {kind: node for node, kind in kinds.items()}
    causes = {kind: why_not(node) for kind, node in samples.items()}
    return [causes[kinds[node]] if node in kinds else None for node in graph.nodes]


def _fallbacks(graph: fx.GraphModule) -> dict[fx.Node, None]:
    """Returns the nodes that PyTorch must run, and the `getitem`s of them.

    It warns once for each op.
    """
    found, causes = dict[fx.Node, None](), dict[str, fx.Node]()
    fingerprint = Fingerprint(graph)
    question = fingerprint.digest and f"fallbacks of {fingerprint.digest}"
    ask = partial(_objections, graph.graph, fingerprint)
    objections = cached_answer(question, ask, fingerprint.is_current)
    for node, cause in zip(graph.graph.nodes, objections, strict=True):
        if node.target is operator.getitem:
            if node.args[0] in found:
                found[node] = None
        elif cause:
            found[node] = None
            causes.setdefault(cause, node)
    for cause, node in causes.items():
        warning = FallbackWarning(f"{cause}, so PyTorch runs it", source_of(node))
        warnings.warn_explicit(warning, FallbackWarning, "refc", 0, "program", _WARNED)
    return found


def _stages(graph: fx.Graph, fallbacks: Collection[fx.Node]) -> dict[fx.Node, int]:
    """Assigns each node a stage. A stage is a compiled part, and then some fallbacks in order."""
    stages, latest = dict[fx.Node, int](), 0
    # This maps each node to the first stage whose part can read it.
    ready = defaultdict[fx.Node, int](int)
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        if node in fallbacks:
            stage = latest = max([latest, *(stages.get(x, 0) for x in node.all_input_nodes)])
        else:
            stage = max([0, *(ready[x] for x in node.all_input_nodes)])
        stages[node] = stage
        ready[node] = stage + 1 if node in fallbacks else stage
    stages[graph.output_node()] = max(ready.values(), default=0)
    return stages


def _moves_no_data(node: fx.Node) -> bool:
    """Returns whether the node is a view, or a number that follows from the inputs' sizes."""
    if node.op != "call_function":
        return False
    if node.target is operator.getitem:
        return _moves_no_data(node.all_input_nodes[0])
    if isinstance(node.meta.get("val"), SYMBOLIC):
        if node.target is aten.sym_size.int:
            return bool(node.all_input_nodes[0].op == "placeholder")
        return all(
            isinstance(x.meta.get("val"), SYMBOLIC) and (x.op == "placeholder" or _moves_no_data(x))
            for x in node.all_input_nodes
        )
    return bool(getattr(node.target, "is_view", False))


def _is_none(node: fx.Node) -> bool:
    """Returns whether the node picks a result that is None, such as an unneeded gradient."""
    if node.target is not operator.getitem or node.meta.get("val") is not None:
        return False
    whole = node.args[0].meta.get("val")
    return whole is None or whole[node.args[1]] is None


def _is_check(node: fx.Node) -> bool:
    """Returns whether the node gives nothing, and is there only because it may fail."""
    is_idle = node.target in (operator.getitem, aten._assert_tensor_metadata.default)
    return not node.users and not is_idle and node.meta.get("val") is None


def _expressions(node: fx.Node) -> list[Any]:
    values = [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, (Tensor, *SYMBOLIC))]
    return [n.node.expr for x in values for n in sizes_of(x) if isinstance(n, SYMBOLIC)]


def _symbols(node: fx.Node) -> set[Any]:
    return {symbol for expression in _expressions(node) for symbol in expression.free_symbols}


def _bare_symbols(node: fx.Node) -> set[Any]:
    return {expression for expression in _expressions(node) if expression.is_Symbol}


def _sources_of_symbols(graph: fx.Graph) -> dict[Any, fx.Node]:
    """Maps each symbolic size to the first node from which it can be read."""
    nodes = [x for x in graph.nodes if isinstance(x.meta.get("val"), (Tensor, *SYMBOLIC))]
    homes = {symbol: node for node in reversed(nodes) for symbol in _symbols(node)}
    inputs = [node for node in reversed(nodes) if node.op == "placeholder"]
    return homes | {symbol: node for node in inputs for symbol in _bare_symbols(node)}


def _example_of(size: Any) -> int:
    if isinstance(size, int) or size.node.hint is not None:
        return size if isinstance(size, int) else int(size.node.hint)
    return int(size.node.expr.xreplace(dict.fromkeys(size.node.expr.free_symbols, 2)))


def _memory_order(node: fx.Node) -> list[int] | None:
    """Returns a tensor's dimensions by decreasing stride, or None if they are in that order."""
    if not isinstance(value := node.meta["val"], Tensor) or value.layout is not torch.strided:
        return None
    strides = list(map(_example_of, value.stride()))
    long = [d for d, size in enumerate(value.shape) if _example_of(size) > 1]
    if not all(strides) or sorted(long, key=lambda d: -strides[d]) == long:
        return None
    return sorted(range(value.ndim), key=lambda d: (-strides[d], d not in long))


def _inverse(order: list[int] | None) -> list[int] | None:
    return order and [order.index(d) for d in range(len(order))]


def _permute_node(node: fx.Node, order: list[int] | None) -> fx.Node:
    if not order:
        return node
    permuted = node.graph.call_function(aten.permute.default, (node, order))
    permuted.meta["val"] = node.meta["val"].permute(order)
    return permuted
