"""Looks at the structure of a model's graphs: what nests in what, and in which order nodes run."""

import heapq
from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto


def domain_of(spelled: str) -> str:
    return "" if spelled == "ai.onnx" else spelled


def op_name(node: NodeProto) -> str:
    """Returns the name under which an op has its rule, such as `Add` or `com.microsoft.Gelu`."""
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else str(node.op_type)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [x.g for x in node.attribute if x.HasField("g")]


def nested_nodes(nodes: Sequence[NodeProto], depth: int = 0) -> Iterator[tuple[NodeProto, int]]:
    """Yields each node with its depth, before those of its subgraphs.

    A node's place in this order is the line of its location.
    """
    for node in nodes:
        yield node, depth
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node, depth + 1)


def line_count(nodes: Sequence[NodeProto]) -> int:
    return sum(1 for _ in nested_nodes(nodes))


def listing(graph: GraphProto) -> list[str]:
    """Spells each node on the line and at the column that its location gives."""

    def spelled(node: NodeProto) -> str:
        outputs, inputs = (", ".join(map(str, names)) for names in (node.output, node.input))
        text = f"{outputs} = {op_name(node)}({inputs})" + (f"  # {node.name}" if node.name else "")
        return " ".join(text.splitlines())

    return ["  " * depth + spelled(node) for node, depth in nested_nodes(graph.node)]


def _names_read(node: NodeProto) -> set[str]:
    """Returns a node's inputs, and the names that its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names |= {x.name for x in graph.output}.union(*map(_names_read, graph.node)) - own
    return names - {""}


def running_order(nodes: Sequence[NodeProto]) -> list[int]:
    """Sorts the nodes' positions topologically, since tools that edit a model often do not.

    Nodes that are sorted already keep their order. Those on a cycle come last.
    """
    producers = {name: n for n, node in enumerate(nodes) for name in node.output}
    awaited = [{producers[x] for x in _names_read(node) if x in producers} for node in nodes]
    consumers: list[list[int]] = [[] for _ in nodes]
    for consumer, sources in enumerate(awaited):
        for source in sources:
            consumers[source].append(consumer)
    ready, order = [n for n, sources in enumerate(awaited) if not sources], []
    while ready:
        order.append(source := heapq.heappop(ready))
        for consumer in consumers[source]:
            awaited[consumer].remove(source)
            if not awaited[consumer]:
                heapq.heappush(ready, consumer)
    return order + [n for n, sources in enumerate(awaited) if sources]
