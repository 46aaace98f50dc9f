"""Rewrites quantized ops as StableHLO defines them: dequantize, compute on floats, quantize.

Afterwards no type is quantized, so no other pass needs to know about scales. An op that only moves
elements works on the stored integers. A contraction whose sums are exact in i32 runs on integers.

                                             %f = dequantize %x : tensor<4xi8> -> tensor<4xf32>
    %y = tanh %x : tensor<4x!quant...>  ->   %g = tanh %f
                                             %y = quantize %g : tensor<4xf32> -> tensor<4xi8>
"""

import math
from dataclasses import replace as with_fields

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.constraints import shape_of
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.quantized import (
    Quantization,
    QuantizedType,
    expressed,
    quantization_of,
    quantized_type,
    stored,
)
from refc.dialects.core.types import I32, ElementType, TensorType, element_of, tensor_type, type_of
from refc.dialects.iree.parameters import WeightAttr
from refc.dialects.stablehlo import quantization
from refc.dialects.stablehlo.conversion import BitcastConvert, Convert
from refc.lowering.input.utils.retyping import retype, retyped
from refc.lowering.rewriting import Inserter, rebuild, replace

# With the elementwise ops, these compute on what the integers stand for. All others move them.
_COMPUTING = {
    *("batch_norm_grad", "batch_norm_inference", "batch_norm_training", "cholesky"),
    *("convolution", "dot", "dot_general", "dynamic_conv", "dynamic_iota", "einsum", "fft"),
    *("iota", "triangular_solve", "unary_einsum"),
}
# The bodies of these work on the results' types, to which their operands are converted first.
_COMBINING = {"all_reduce", "reduce", "reduce_scatter", "reduce_window", "scatter"}


def expand_quantized(module: ModuleOp) -> None:
    """Replaces quantized types by their storage integers, and scales explicitly around ops."""
    for op in walk(module):
        for key, value in op.properties.items():
            if isinstance(value, DenseAttr):
                plain = DenseAttr((value.data[0], retyped(value.type, stored)))
                op.properties[key] = plain.named(value.resource)
            elif isinstance(value, WeightAttr):
                op.properties[key] = value.laid_out(value.layout, retyped(value.type, stored))
        if any(map(_is_quantized, (*op.operands, *op.results))):
            _expand(op, Inserter(op))
    retype(module, stored)


def _is_quantized(value: Value) -> bool:
    return isinstance(value.type, TensorType) and isinstance(value.type.element, QuantizedType)


def _with_element(type: TensorType, element: ElementType) -> TensorType:
    return tensor_type(type.shape, element, type.bounds)


def _dequantized(b: Inserter, value: Value, element: ElementType | None = None) -> Value:
    """Returns the floats behind `value`, read as `element` or else as its own type says."""
    element = element or element_of(value)
    if not isinstance(element, QuantizedType):
        return value
    type = _with_element(type_of(value), expressed(element))
    return b.insert(quantization.Dequantize.build(type, operand=value, quantized=element)).result


def _quantized(b: Inserter, value: Value, type: TensorType) -> Value:
    if not isinstance(type.element, QuantizedType):
        return value
    return b.insert(quantization.Quantize.build(type, operand=value, quantized=type.element)).result


def _expand(op: Op, b: Inserter) -> None:
    name = op.name.removeprefix("stablehlo.")
    is_elementwise = isinstance(op, stablehlo.Elementwise) and not isinstance(op, BitcastConvert)
    if isinstance(op, quantization.UniformQuantize | quantization.UniformDequantize):
        replace(op, [_quantized(b, _dequantized(b, op.operand), op.type)])
    elif sums := _type_of_sums(op):
        replace(op, [_quantized(b, _dequantized(b, _integer_sums(op, b), sums), op.type)])
    elif is_elementwise or name in _COMPUTING:
        operands = [_dequantized(b, x) if _is_quantized(x) else x for x in op.operands]
        types = list(map(type_of, op.results))
        floats = rebuild(op, operands, [retyped(type, expressed) for type in types])
        floats.properties.pop("compare_type", None)  # It may be that of the stored integers.
        replace(op, [_quantized(b, *pair) for pair in zip(floats.results, types, strict=True)])
    elif name in _COMBINING:
        _promote_operands(op, b)
    elif name == "select_and_scatter" and element_of(op.operands[1]) is not op.element_type:
        raise op.error("is not supported when its source and result are quantized differently")


def _promote_operands(op: Op, b: Inserter) -> None:
    positions = list(range(len(op.operands)))
    if isinstance(op, stablehlo.Scatter):
        del positions[len(op.results)]  # These are the indices.
    for n, position in enumerate(positions):
        value, wanted = op.operands[position], element_of(op.results[n % len(op.results)])
        if _is_quantized(value) and element_of(value) is not wanted:
            type = _with_element(type_of(value), wanted)
            op.operands[position] = _quantized(b, _dequantized(b, value), type)


def _type_of_sums(op: Op) -> QuantizedType | None:
    """Returns the quantized type of the sums, if `op` is a contraction that is exact in i32."""
    if not isinstance(op, stablehlo.DotGeneral | stablehlo.Convolution):
        return None
    lhs, rhs = quantization_of(element_of(op.lhs)), quantization_of(element_of(op.rhs))
    if not (lhs and rhs) or lhs.dimension is not None or lhs.expressed.bits < 32:
        return None
    # `kept` maps dimensions of rhs to those of the result. The others are summed.
    if isinstance(op, stablehlo.DotGeneral):
        kept = {d: loop for d, loop in enumerate(op.loops()[1]) if loop < op.type.rank}
    else:
        kept = {op.dimension_numbers.kernel[0]: op.dimension_numbers.output[1]}
    summed = [size for d, size in enumerate(shape_of(op.rhs)) if d not in kept]
    depth = math.prod(math.inf if size is None else size for size in summed)
    scales = tuple(lhs.scales[0] * scale for scale in rhs.scales)
    left, right = _largest_offset(lhs), _largest_offset(rhs)
    # The zero points are subtracted in f32, and the sums are taken in i32.
    is_exact = max(left, right) < 2**24 and depth * left * right < 2**31
    is_normal = all(2.0**-126 < scale < 2.0**127 for scale in scales)
    if not (is_exact and is_normal and rhs.dimension in (None, *kept)):
        return None
    axis = None if rhs.dimension is None else kept[rhs.dimension]
    zeros = (0,) * len(scales)
    return quantized_type(Quantization(I32, *I32.limits, lhs.expressed, axis, scales, zeros))


def _largest_offset(q: Quantization) -> int:
    """Returns the furthest that a stored integer can be from its zero point."""
    least, greatest = q.storage.limits
    return max(greatest - min(q.zero_points), max(q.zero_points) - least)


def _integer_sums(op: Op, b: Inserter) -> Value:
    def centred(value: Value) -> Value:
        if not (q := quantization_of(element_of(value))):
            return value
        if any(q.zero_points):
            unscaled = quantized_type(with_fields(q, scales=(1.0,) * len(q.scales)))
            value = _dequantized(b, value, unscaled)
        return b.insert(Convert.build(_with_element(type_of(value), I32), operand=value)).result

    return rebuild(op, list(map(centred, op.operands)), [_with_element(op.type, I32)]).result
