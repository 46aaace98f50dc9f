"""Parses a model, checks that all its ops are known, and writes its graph as `main`."""

from collections.abc import Sequence

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, version_converter
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr

from refc.dialects.core.types import I64, tensor_type
from refc.dialects.upstream import func
from refc.errors import CompileError
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, Unsupported
from refc.frontends.onnx import schemas
from refc.frontends.onnx.folding import FoldingProgram
from refc.frontends.onnx.graphs import domain_of, listing, nested_nodes, op_name
from refc.frontends.onnx.registry import RULES
from refc.frontends.onnx.tensors import element_type
from refc.frontends.onnx.walk import Functions, Scope, opsets_of
from refc.frontends.onnx.weights import Weights
from refc.lowering.cleanup import remove_dead_code

_OLDEST_OPSET = 7  # Before this one, ops broadcast by other rules. ONNX converts such a model.
_UNNAMED = ("", "?", "None")  # Exporters give these to dimensions that have nothing in common.


def parse_model(contents: bytes, filename: str) -> ModelProto:
    damaged = CompileError("this ONNX model is truncated or damaged", filename)
    try:
        model = ModelProto.FromString(contents)
    except DecodeError:
        raise damaged from None
    # The opsets follow the graph in the file. Before IR version 3 there were none.
    if not model.HasField("graph") or (model.ir_version >= 3 and not model.opset_import):
        raise damaged
    opset, newest = opsets_of(model).get("", 1), onnx.defs.onnx_opset_version()
    if opset > newest:
        cause = f"the model has opset {opset}, but the onnx package knows only up to {newest}"
        raise CompileError(f"{cause}: `pip install --upgrade onnx`", filename)
    if opset >= _OLDEST_OPSET or all(domain_of(node.domain) for node in model.graph.node):
        return model
    try:
        return version_converter.convert_version(model, _OLDEST_OPSET)
    except (
        RuntimeError,
        version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        cause = f"ONNX cannot convert the model from opset {opset} to {_OLDEST_OPSET}: {error}"
        raise CompileError(cause, filename) from None


def lower(contents: bytes, filename: str) -> ModuleOp:
    model, printable = parse_model(contents, filename), filename.encode(errors="replace").decode()
    graph, functions = model.graph, {(x.domain, x.name, x.overload): x for x in model.functions}
    if missing := _unknown_ops(graph.node, opsets_of(model), functions, filename):
        listed = ", ".join(f"{op} (first in '{node}')" for op, node in sorted(missing.items()))
        raise CompileError(f"the model has ops that are not supported: {listed}", filename)
    scope = Scope(printable, opsets_of(model), functions, Weights(filename))
    with (program := FoldingProgram()).writing():
        program.locate(printable, 1, 1)
        arguments = _arguments(graph, filename)
        results = scope.run_graph(graph, arguments)
        for declared, result in zip(graph.output, results, strict=True):
            if not isinstance(result, Array):
                raise CompileError(f"the output '{declared.name}' is not a tensor", filename)
        program.locate(printable, 1, 1)
        module = program.finish([x.value for x in results])
    [main] = func.functions(module)
    remove_dead_code(main.body)  # Most ops on shapes have been folded into their users.
    for key, names in zip(func.NAMES, (arguments, [x.name for x in graph.output]), strict=True):
        main.attributes[key] = ArrayAttr(StringAttr(str(name)) for name in names)
    return module


def list_nodes(contents: bytes, filename: str) -> list[str]:
    return listing(parse_model(contents, filename).graph)


def _unknown_ops(
    nodes: Sequence[NodeProto], opsets: dict[str, int], functions: Functions, filename: str
) -> dict[str, str]:
    """Returns each op that has neither a rule nor a definition, with the name of its first node."""
    missing: dict[str, str] = {}
    is_finished: dict[tuple[str, str, str], bool] = {}

    def visit(nodes: Sequence[NodeProto], opsets: dict[str, int]) -> None:
        for node, _ in nested_nodes(nodes):
            key, domain = (node.domain, node.op_type, node.overload), domain_of(node.domain)
            if key not in functions:
                schema = schemas.schema_of(str(node.op_type), str(domain), opsets.get(domain, 1))
                if op_name(node) not in RULES and not schemas.has_definition(schema):
                    missing.setdefault(op_name(node), node.name or next(iter(node.output), ""))
            elif key not in is_finished:
                is_finished[key] = False
                visit(functions[key].node, opsets | opsets_of(functions[key]))
                is_finished[key] = True
            elif not is_finished[key]:
                raise CompileError(f"the function {op_name(node)} calls itself", filename)

    visit(nodes, opsets)
    return missing


def _arguments(graph: GraphProto, filename: str) -> dict[str, Array]:
    """Adds an argument for each input, but for those that an initializer gives a value."""
    weights = {x.name for x in graph.initializer} | {
        x.values.name for x in graph.sparse_initializer
    }
    arguments: dict[str, Array] = {}
    named_sizes: dict[str, Size] = {}
    for declared in graph.input:
        if declared.name not in weights:
            try:
                arguments[declared.name] = _argument(declared, named_sizes)
            except Unsupported as cause:
                raise CompileError(f"the input '{declared.name}' {cause}", filename) from None
    return arguments


def _argument(declared: ValueInfoProto, named_sizes: dict[str, Size]) -> Array:
    """Adds an argument. Dimensions of one name get one size, and a call checks that they agree."""
    if not declared.type.HasField("tensor_type"):
        raise Unsupported("is not a tensor")
    if not (type := declared.type.tensor_type).HasField("shape"):
        raise Unsupported("has no declared rank")
    dims = type.shape.dim
    sizes = [x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else None for x in dims]
    x = Array.of(xp.current().add_argument(tensor_type(sizes, element_type(type.elem_type))))
    shape = []
    for dim, actual in zip(dims, x.shape, strict=True):
        is_named = dim.dim_param not in _UNNAMED
        shape.append(size := named_sizes.setdefault(dim.dim_param, actual) if is_named else actual)
        if size != actual:
            message = f"'{dim.dim_param}' is {{0}}, but the input '{declared.name}' has {{1}} there"
            xp.check(xp.asarray(actual, I64).eq(size), message, size, actual, at_once=True)
    return x.reshape(shape)
