"""This module defines the constraints on quantized types that several ops share."""

import math
from dataclasses import replace

from refc.dialects.core.op import Op, Value
from refc.dialects.core.quantized import Quantization, expressed, quantization_of
from refc.dialects.core.types import Shape, compatible, element_of, type_of


def axis_of(value: Value) -> int | None:
    """Returns the quantization dimension of a tensor that is quantized per axis."""
    quantization = quantization_of(element_of(value))
    return quantization.dimension if quantization else None


def _per_axis(operand: Value, result: Value) -> tuple[Quantization, Quantization] | None:
    before, after = quantization_of(element_of(operand)), quantization_of(element_of(result))
    if before and after and None not in (before.dimension, after.dimension):
        return before, after
    return None


def keeps_element(operand: Value, result: Value, may_stretch: bool = False) -> bool:
    """Returns whether the element types are equal, but for where the quantization dimension is."""
    if (pair := _per_axis(operand, result)) is None:
        return element_of(operand) is element_of(result)
    before, after = pair
    repeats = len(after.scales) if may_stretch and len(before.scales) == 1 else 1
    scales, points = before.scales * repeats, before.zero_points * repeats
    return replace(before, dimension=after.dimension, scales=scales, zero_points=points) == after


def keeps_axis(operand: Value, result: Value) -> bool:
    """Returns whether a reshape keeps the quantization dimension, and the counts around it."""

    def around(value: Value, axis: int) -> Shape:
        shape = type_of(value).shape
        runs = shape[:axis], shape[axis : axis + 1], shape[axis + 1 :]
        return tuple(None if None in run else math.prod(n or 0 for n in run) for run in runs)

    before, after = axis_of(operand), axis_of(result)
    if before is None or after is None:
        return True
    return compatible(around(operand, before), around(result, after))


def check_quantized_product(op: Op, lhs: Value, rhs: Value, numbers: str) -> None:
    """Checks what dot_general and convolution share. `numbers` names the constraints, in order."""
    elements = [element_of(value) for value in (lhs, rhs, op.result)]
    left, right, result = map(quantization_of, elements)
    if not (left or right or result):
        return
    which, storage, floats, granularity, hybrid = numbers.split()
    suits = right and (left is None) == (result is None)
    op.require(suits, f"({which}) rhs is quantized, and either both of lhs and the result or none")
    op.require(axis_of(lhs) is None, "(I1) lhs is not quantized per axis")
    are_alike = len(set(map(expressed, elements))) == 1
    if left and right:
        op.require(left.storage is right.storage, f"({storage}) lhs and rhs are stored alike")
        op.require(are_alike, f"({floats}) all three have the same expressed type")
        follows = axis_of(rhs) is not None or axis_of(op.result) is None
        op.require(follows, f"({granularity}) the result is quantized per axis only if rhs is")
    else:
        op.require(are_alike, f"({hybrid}) lhs and the result have the expressed type of rhs")
