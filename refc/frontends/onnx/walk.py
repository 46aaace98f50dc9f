"""Lowers a graph by walking it in order, and applying the rule of each node."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, defs, helper

from refc.dialects.core.declaration import describe_location
from refc.dialects.core.discovery import import_all
from refc.elements import Array as Elements
from refc.errors import CompileError
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Unsupported
from refc.frontends.onnx.folding import folded
from refc.frontends.onnx.registry import RULES, Node
from refc.frontends.onnx.tensors import constant

import_all("refc.frontends.onnx.rules")  # Importing the rules registers them.


@dataclass(frozen=True)
class Scope:
    """Holds what the nodes of one graph or function can see."""

    filename: str
    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str, str], FunctionProto]
    read_tensor: Callable[[TensorProto], Elements]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    # These are the attributes of the node whose function is being expanded, if there is one.
    caller_attributes: Mapping[str, Any] | None = None

    def run_graph(self, graph: GraphProto, arguments: Mapping[str, Any]) -> list[Any]:
        inner = replace(self, values=self.values.new_child(dict(arguments)))
        for tensor in graph.initializer:
            if tensor.name not in arguments:
                inner.values[tensor.name] = constant(self.read_tensor(tensor))
        return inner._run(graph.node, [x.name for x in graph.output])

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Any]:
        program = xp.current()
        for number, node in enumerate(nodes, 1):
            if self.caller_attributes is None:
                program.locate(self.filename, number, 1)
            try:
                results = self._evaluate(node)
            except Unsupported as cause:
                where = describe_location(program.location)
                raise CompileError(f"{node.op_type} {cause}", where) from None
            self.values.update(zip(node.output, results, strict=False))
        return [self.values[name] for name in outputs]

    def _evaluate(self, node: NodeProto) -> Sequence[Any]:
        inputs = [self.values[name] if name else None for name in node.input]
        attributes = self._attributes(node)
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            defaults = {x.name: self._attribute(x) for x in function.attribute_proto}
            return self._expand(function, inputs, defaults | attributes)
        opset = self.opsets[node.domain]
        schema = schema_of(node.op_type, node.domain, opset)
        defaults = self._defaults(schema)
        if rule := RULES.get(full_name(node)):
            given = rule.apply(Node(node.op_type, opset, node.output), inputs, attributes, defaults)
            results = list(given) if isinstance(given, list | tuple) else [given]
            if any(node.output[len(results) :]):
                raise Unsupported(f"is not supported with its output {len(results)}")
            return [folded(x) if isinstance(x, Array) else x for x in results]
        function = self._definition(schema, node, inputs, opset)
        return self._expand(function, inputs, defaults | attributes)

    def _definition(
        self, schema: Any, node: NodeProto, inputs: Sequence[Any], opset: int
    ) -> FunctionProto:
        """Returns the function by which ONNX defines an op."""
        if schema and schema.has_function:
            body = schema.get_function_with_opset_version(
                _nearest(schema.function_opset_versions, opset)
            )
        elif schema and schema.has_context_dependent_function:
            version = _nearest(schema.context_dependent_function_opset_versions, opset)
            types = [_type_proto(x).SerializeToString() for x in inputs]
            body = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        else:
            raise Unsupported("has no rule")
        if not body:
            raise Unsupported("has no definition for these inputs and attributes")
        return FunctionProto.FromString(body)

    def _expand(
        self, function: FunctionProto, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        values = dict.fromkeys([*function.input, *function.output]) | dict(
            zip(function.input, inputs, strict=False)
        )
        opsets = {**self.opsets, **{x.domain: x.version for x in function.opset_import}}
        inner = replace(self, opsets=opsets, values=ChainMap(values), caller_attributes=attributes)
        return inner._run(function.node, function.output)

    def _attributes(self, node: NodeProto) -> dict[str, Any]:
        found = {x.name: self._attribute(x) for x in node.attribute}
        return {name: value for name, value in found.items() if value is not None}

    def _defaults(self, schema: Any) -> dict[str, Any]:
        given = (x.default_value for x in schema.attributes.values()) if schema else ()
        return {x.name: self._attribute(x) for x in given if x.type}

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.ref_attr_name:
            return (self.caller_attributes or {}).get(attribute.ref_attr_name)
        return self._plain(helper.get_attribute_value(attribute))

    def _plain(self, value: Any) -> Any:
        match value:
            case list():
                return list(map(self._plain, value))
            case bytes():
                return value.decode(errors="replace")
            case TensorProto():
                return self.read_tensor(value)
            case GraphProto():
                return Subgraph(self, value)
        return value


@dataclass(frozen=True)
class Subgraph:
    """This is a graph that is an attribute. Calling it lowers its nodes into the current block."""

    scope: Scope
    graph: GraphProto

    def __call__(self, *arguments: Any) -> list[Any]:
        names, location = [x.name for x in self.graph.input], xp.current().location
        try:
            return self.scope.run_graph(self.graph, dict(zip(names, arguments, strict=False)))
        finally:
            xp.current().location = location


def full_name(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else str(node.op_type)


@cache
def schema_of(op: str, domain: str, opset: int) -> Any:
    return defs.get_schema(op, opset, domain) if defs.has(op, opset, domain) else None


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_proto(x: Any) -> onnx.TypeProto:
    if not isinstance(x, Array):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype.dtype), shape)
