"""This module defines the conversions between floats and quantized integers.

The pass `expand-quantized` turns the two StableHLO ops, and all arithmetic on quantized tensors,
into the two `quant` ops here, which take and give plain integers.
"""

from typing import Any

import numpy as np

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import attribute_kind
from refc.dialects.core.op import Op, Operand, Property
from refc.dialects.core.quantized import QuantizedType, check_quantized_shape, expressed
from refc.dialects.core.types import I32, I64, ElementType, element_of
from refc.dialects.linalg.nest import accumulators
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import Scalar, apply, clamp, constant
from refc.dialects.stablehlo.common import same_shape
from refc.dialects.stablehlo.elementwise import Unary
from refc.elements import Array, rounded


class UniformQuantize(Op):
    name = "stablehlo.uniform_quantize"
    operand = Operand()

    def check(self) -> None:
        self.require(isinstance(self.element_type, QuantizedType), "it gives a quantized tensor")
        self.require(same_shape(self.operand, self.result), "(C1) the shape stays the same")
        same = expressed(element_of(self.operand)) is expressed(self.element_type)
        self.require(same, "(C2) the operand has, or stands for, the result's expressed type")


class UniformDequantize(Op):
    name = "stablehlo.uniform_dequantize"
    operand = Operand()

    def check(self) -> None:
        source = element_of(self.operand)
        self.require(isinstance(source, QuantizedType), "it takes a quantized tensor")
        self.require(same_shape(self.operand, self.result), "(C1) the shape stays the same")
        self.require(self.element_type is expressed(source), "(C2) it gives the expressed type")


class Scaling(Unary):
    """Each element follows from the operand's, a scale and a zero point."""

    quantized = Property(attribute_kind(QuantizedType))

    def scaled(self, x: Scalar, scale: Scalar, zero_point: Scalar) -> Scalar:
        raise NotImplementedError

    @property
    def parameters(self) -> list[tuple[Array, ElementType]]:
        """Returns the scales and the zero points, the latter in a type in which differences fit."""
        q = self.quantized.quantization
        wide = I32 if q.storage.bits < 32 else I64
        scales = rounded(q.scales, q.expressed.dtype)
        return [(scales, q.expressed), (np.array(q.zero_points, wide.dtype), wide)]

    def check_elements(self, source: ElementType, result: ElementType) -> None:
        self.require(same_shape(self.operand, self.result), "the shape stays the same")
        fits = element_of(self.operand) is source and self.element_type is result
        self.require(fits, f"it takes {source} and gives {result}")
        try:
            check_quantized_shape(self.type.shape, self.quantized)
        except ValueError as error:
            raise self.error(f"breaks a constraint: {error}") from None

    def formula(self, *xs: Scalar) -> Scalar:
        """Converts an element under a type that is quantized per tensor."""
        return self.scaled(xs[0], *(constant(values[0], type) for values, type in self.parameters))

    def evaluate(self, env: Interpreter) -> Any:
        x, axis = env[self.operand], self.quantized.quantization.dimension
        if axis is None:
            return super().evaluate(env)
        arrays, types = zip(*self.parameters, strict=True)
        env.require_equal(self, x.shape[axis], len(arrays[0]))
        spread = [values.reshape(-1, *[1] * (x.ndim - 1 - axis)) for values in arrays]
        leaves = accumulators([element_of(self.operand), *types])
        return evaluate([self.scaled(*leaves)], dict(zip(leaves, [x, *spread], strict=True)))[0]


class Quantize(Scaling):
    name = "quant.quantize"

    def check(self) -> None:
        self.check_elements(expressed(self.quantized), self.quantized.quantization.storage)

    def scaled(self, x: Scalar, scale: Scalar, zero_point: Scalar) -> Scalar:
        q = self.quantized.quantization
        inside = clamp(x / scale + zero_point.to(x.type), q.least, q.greatest)
        return apply("round_even", inside).to(q.storage)


class Dequantize(Scaling):
    name = "quant.dequantize"

    def check(self) -> None:
        self.check_elements(self.quantized.quantization.storage, expressed(self.quantized))

    def scaled(self, x: Scalar, scale: Scalar, zero_point: Scalar) -> Scalar:
        return (x.to(zero_point.type) - zero_point).to(scale.type) * scale
