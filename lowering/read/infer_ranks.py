"""Gives a shape to each unranked result whose operands decide it.

TensorFlow's converters leave unranked tensors behind, and refc needs every rank. Elementwise ops,
casts and the results of functions get theirs here. The verifier refuses any that remain.

    %y = stablehlo.add %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<*xf32>
      ->
    %y = stablehlo.add %x, %x : tensor<2xf32>
"""

from xdsl.dialects.builtin import FunctionType, ModuleOp, UnrankedTensorType
from xdsl.ir import Attribute
from xdsl.rewriter import Rewriter

from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import ElementType, TensorType, tensor_type
from refc.dialects.stablehlo.elementwise import Elementwise
from refc.dialects.tosa import elementwise as tosa
from refc.dialects.upstream.func import Func, Return
from refc.dialects.upstream.tensor import Cast


def infer_ranks(module: ModuleOp) -> None:
    """Gives a shape to each unranked result whose operands decide it."""
    for op in walk(module):
        if len(op.results) == 1 and isinstance(op, Elementwise | Cast):
            _rank_result(op)
        elif len(op.results) == 1 and isinstance(op, tosa.Elementwise):
            _rank_broadcast(op)
        elif isinstance(op, Return) and isinstance(function := op.parent_op(), Func):
            _rank_outputs(function, op)


def _rank_result(op: Op) -> None:
    type = op.result.type
    if isinstance(type, UnrankedTensorType) and isinstance(type.element_type, ElementType):
        shapes = [t.shape for t in op.operand_types if isinstance(t, TensorType)]
        if shapes and len(shapes) == len(op.operands):
            longest = max(shapes, key=len)  # The others are scalars, or have its rank.
            ranked = tensor_type(longest, type.element_type)
            Rewriter.replace_value_with_new_type(op.result, ranked)


def _rank_broadcast(op: tosa.Elementwise) -> None:
    type = op.result.type
    element = type.element_type if isinstance(type, UnrankedTensorType) else None
    are_ranked = op.operands and all(isinstance(t, TensorType) for t in op.operand_types)
    if isinstance(element, ElementType) and are_ranked:
        Rewriter.replace_value_with_new_type(op.result, tensor_type(op.broadcast_shape(), element))


def _rank_outputs(function: Func, returning: Return) -> None:
    def ranked(declared: Attribute, given: Attribute) -> Attribute:
        is_ranked = isinstance(given, TensorType) and declared == UnrankedTensorType(given.element)
        return given if is_ranked else declared

    signature = function.properties.get("function_type")
    if isinstance(signature, FunctionType) and len(signature.outputs) == len(returning.operands):
        outputs = list(map(ranked, signature.outputs, returning.operand_types))
        function.properties["function_type"] = FunctionType.from_lists(
            signature.inputs.data, outputs
        )
