"""Reads a model."""

import onnx
from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.types import tensor_type
from refc.frontends import arrays as xp
from refc.frontends.onnx.folding import FoldingProgram
from refc.frontends.onnx.tensors import element_type
from refc.frontends.onnx.walk import Scope


def lower(contents: bytes, filename: str) -> ModuleOp:
    model = onnx.load_model_from_string(contents)
    opsets = {x.domain: x.version for x in model.opset_import}
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    scope = Scope(filename, opsets, functions, onnx.numpy_helper.to_array)
    with (program := FoldingProgram()).writing():
        arguments, weights = {}, {x.name for x in model.graph.initializer}
        for x in model.graph.input:
            if x.name not in weights:
                shape = [
                    d.dim_value if d.HasField("dim_value") else None
                    for d in x.type.tensor_type.shape.dim
                ]
                type = tensor_type(shape, element_type(x.type.tensor_type.elem_type))
                arguments[x.name] = xp.Array.of(program.add_argument(type))
        return program.finish([x.value for x in scope.run_graph(model.graph, arguments)])
