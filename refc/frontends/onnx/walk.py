"""Lowers a graph by walking it in order, and applying the rule of each node.

The location of a node is `FILE#NAME:LINE:COLUMN`, so every later error and profile names it too.
The line and the column are those of `graphs.listing`.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    helper,
)

from refc.dialects.core.declaration import describe_location
from refc.dialects.core.discovery import import_all
from refc.errors import CompileError
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Unsupported
from refc.frontends.onnx import schemas
from refc.frontends.onnx.folding import folded
from refc.frontends.onnx.graphs import domain_of, line_count, op_name, running_order
from refc.frontends.onnx.registry import RULES, Node
from refc.frontends.onnx.tensors import constant
from refc.frontends.onnx.weights import Weights

import_all("refc.frontends.onnx.rules")  # Importing the rules registers them.

Functions = Mapping[tuple[str, str, str], FunctionProto]  # A key is a domain, name and overload.

# A rule trusts that its inputs have the ranks, sizes and kinds that the op's documentation demands.
# Where a malformed model breaks that, Python raises one of these.
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def opsets_of(holder: Any) -> dict[str, int]:
    """Returns the version of each domain that a model or a function imports."""
    return {domain_of(x.domain): x.version for x in holder.opset_import}


@dataclass(frozen=True)
class Scope:
    """Holds what the nodes of one graph or function can see."""

    filename: str
    opsets: Mapping[str, int]
    functions: Functions
    weights: Weights
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    line: int = 1  # The first node has this line and this column.
    column: int = 1
    # In the body of a function, these are the attributes of the node that calls it. Its nodes all
    # have that node's location.
    caller_attributes: Mapping[str, Any] | None = None

    def run_graph(self, graph: GraphProto, arguments: Mapping[str, Any]) -> list[Any]:
        tensors = {x.name: x for x in graph.initializer}
        tensors |= {x.values.name: x for x in graph.sparse_initializer}
        values = {name: constant(self.weights.read(tensor)) for name, tensor in tensors.items()}
        inner = replace(self, values=self.values.new_child(values | dict(arguments)))
        return inner._run(graph.node, [x.name for x in graph.output])

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Any]:
        lines = list(accumulate((line_count([node]) for node in nodes), initial=self.line))
        for position in running_order(nodes):
            node, line = nodes[position], lines[position]
            if self.caller_attributes is None:
                name = node.name or next(iter(node.output), node.op_type)
                xp.current().locate(f"{self.filename}#{name}", line, self.column)
            self.values.update(zip(node.output, self._lower(node, line), strict=False))
        if missing := [name for name in outputs if name not in self.values]:
            raise CompileError(f"no node computes the output '{missing[0]}'", self.filename)
        return [self.values[name] for name in outputs]

    def _lower(self, node: NodeProto, line: int) -> Sequence[Any]:
        where = describe_location(xp.current().location)
        if missing := [name for name in node.input if name and name not in self.values]:
            cause = f"reads '{missing[0]}', which nothing before it computes"
            raise CompileError(f"{op_name(node)} {cause}", where)
        inputs = [self.values[name] if name else None for name in node.input]
        try:
            return self._evaluate(node, inputs, self._attributes(node, line))
        except Unsupported as refusal:
            raise CompileError(f"{op_name(node)} {refusal}", where) from None
        except _MISFITS as error:
            types = ", ".join(str(x.value.type) if isinstance(x, Array) else "-" for x in inputs)
            cause = f"does not fit its inputs ({types}) or attributes: {error}"
            raise CompileError(f"{op_name(node)} {cause}", where) from error

    def _evaluate(
        self, node: NodeProto, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> Sequence[Any]:
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            defaults = {x.name: self._attribute(x) for x in function.attribute_proto}
            return self._expand(function, inputs, {**defaults, **attributes})
        opset = self.opsets.get(domain := domain_of(node.domain), 1)
        defaults = {}
        if schema := schemas.schema_of(node.op_type, domain, opset):
            if self.caller_attributes is None:
                schemas.check_node(node, schema)
            given = (x.default_value for x in schema.attributes.values())
            defaults = {x.name: self._attribute(x) for x in given if x.type}
        if (rule := RULES.get(op_name(node))) is None:
            function = schemas.definition(schema, self._resolved(node, attributes), inputs, opset)
            return self._expand(function, inputs, {**defaults, **attributes})
        results = rule.apply(Node(node.op_type, opset, node.output), inputs, attributes, defaults)
        if any(node.output[len(results) :]):
            raise Unsupported(f"is not supported with more than {len(results)} outputs")
        return [folded(x) if isinstance(x, Array) else x for x in results]

    def _expand(
        self, function: FunctionProto, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        values = dict.fromkeys([*function.input, *function.output])
        values.update(zip(function.input, inputs, strict=False))
        opsets = {**self.opsets, **opsets_of(function)}
        inner = replace(self, opsets=opsets, values=ChainMap(values), caller_attributes=attributes)
        return inner._run(function.node, function.output)

    def _resolved(self, node: NodeProto, attributes: Mapping[str, Any]) -> NodeProto:
        """Returns the node with the values of the attributes that it takes from its caller."""
        if not any(x.ref_attr_name for x in node.attribute):
            return node
        return helper.make_node(node.op_type, node.input, node.output, **attributes)

    def _attributes(self, node: NodeProto, line: int) -> dict[str, Any]:
        found = {}
        for attribute in node.attribute:
            if attribute.HasField("g"):
                scope = replace(self, line=line + 1, column=self.column + 2)
                found[attribute.name] = Subgraph(scope, attribute.g)
                line += line_count(attribute.g.node)
            elif (value := self._attribute(attribute)) is not None:
                found[attribute.name] = value
        return found

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.ref_attr_name:
            return (self.caller_attributes or {}).get(attribute.ref_attr_name)
        return self._plain(helper.get_attribute_value(attribute))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._plain, value))
        if isinstance(value, TensorProto | SparseTensorProto):
            return self.weights.read(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


@dataclass(frozen=True)
class Subgraph:
    """This is a graph that is an attribute. Calling it lowers its nodes into the current block."""

    scope: Scope
    graph: GraphProto

    def __call__(self, *arguments: Any) -> list[Any]:
        names, location = [x.name for x in self.graph.input], xp.current().location
        if len(names) < len(arguments):
            raise Unsupported(f"passes {len(arguments)} inputs to a graph that takes {len(names)}")
        try:
            return self.scope.run_graph(self.graph, dict(zip(names, arguments, strict=False)))
        finally:
            xp.current().location = location
