"""Asks the `onnx` package about an op: whether a node fits its schema, and how it is defined."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
from onnx import FunctionProto, NodeProto, TypeProto, checker, defs, helper

from refc.frontends.arrays import Array, Unsupported


@cache
def schema_of(op: str, domain: str, opset: int) -> Any:
    """Returns the op's schema in that version of its domain, or None if ONNX has none."""
    return defs.get_schema(op, opset, domain) if defs.has(op, opset, domain) else None


def has_definition(schema: Any) -> bool:
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def check_node(node: NodeProto, schema: Any) -> None:
    """Checks the node's inputs, outputs and attributes against the schema."""
    # The checker would look for data files, and for the names that a subgraph takes from outside.
    if schema.deprecated or any(x.HasField("g") or x.HasField("t") for x in node.attribute):
        return
    context = checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {node.domain: schema.since_version}
    try:
        checker.check_node(node, context)
    except checker.ValidationError as error:
        raise Unsupported(f"is malformed: {str(error).splitlines()[0]}") from None


def definition(schema: Any, node: NodeProto, inputs: Sequence[Any], opset: int) -> FunctionProto:
    """Returns the function by which ONNX defines an op. It may depend on the inputs' types."""
    if not has_definition(schema):
        raise Unsupported("is not supported")
    if schema.has_function:
        version = _nearest(schema.function_opset_versions, opset)
        body = schema.get_function_with_opset_version(version)
    else:
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        types = [_type_of(x).SerializeToString() for x in inputs]
        build = schema.get_context_dependent_function_with_opset_version
        body = build(version, node.SerializeToString(), types)
    if not body:
        raise Unsupported("is not supported with these inputs and attributes")
    return FunctionProto.FromString(body)


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(x: Any) -> TypeProto:
    if not isinstance(x, Array):
        return TypeProto()
    shape = [size if isinstance(size, int) else None for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype.dtype), shape)
