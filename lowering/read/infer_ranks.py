"""Gives a shape to each unranked result whose operands decide it.

TensorFlow's converters leave unranked tensors behind, and refc needs every rank. Elementwise ops,
casts and the results of functions get theirs here. The verifier refuses any that remain.

    %y = stablehlo.add %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<*xf32>
      ->
    %y = stablehlo.add %x, %x : tensor<2xf32>
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp, UnrankedTensorType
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
        if len(op.results) == 1 and isinstance(type := op.result.type, UnrankedTensorType):
            if isinstance(type.element_type, ElementType) and (shape := _shape(op)) is not None:
                ranked = tensor_type(shape, type.element_type)
                Rewriter.replace_value_with_new_type(op.result, ranked)
        elif isinstance(op, Return) and isinstance(function := op.parent_op(), Func):
            _rank_outputs(function, op)


def _shape(op: Op) -> Sequence[int | None] | None:
    """Returns the shape of the op's result, if its operands decide it."""
    shapes = [type.shape for type in op.operand_types if isinstance(type, TensorType)]
    if not shapes or len(shapes) != len(op.operands):
        return None
    if isinstance(op, Elementwise | Cast):
        return max(shapes, key=len)  # The other operands are scalars, or have the same rank.
    return op.broadcast_shape() if isinstance(op, tosa.Elementwise) else None


def _rank_outputs(function: Func, returning: Return) -> None:
    def ranked(declared: Attribute, given: Attribute) -> Attribute:
        is_ranked = isinstance(given, TensorType) and declared == UnrankedTensorType(given.element)
        return given if is_ranked else declared

    signature = function.properties.get("function_type")
    if isinstance(signature, FunctionType) and len(signature.outputs) == len(returning.operands):
        outputs = ArrayAttr(map(ranked, signature.outputs, returning.operand_types))
        function.properties["function_type"] = FunctionType(signature.inputs, outputs)
