"""This module holds what the lowerings of TOSA share."""

from refc.dialects.core.constraints import rank_of
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.scalar.expression import Constant, Scalar
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.inlining import splat_value


def single(b: Builder, value: Value) -> Scalar:
    """Returns the only element of a tensor, as a constant if it is one."""
    return splat_value(b.extract(value, [0] * rank_of(value)))


def is_zero(x: Scalar) -> bool:
    return isinstance(x, Constant) and bool(x.value == 0)


def minus(x: Scalar, zero_point: Scalar) -> Scalar:
    return x if is_zero(zero_point) else x - zero_point.to(x.type)


def plus(x: Scalar, zero_point: Scalar) -> Scalar:
    return x if is_zero(zero_point) else x + zero_point.to(x.type)


def centred(b: Builder, value: Value, zero_point: Value, type: ElementType) -> Value:
    """Computes `value - zero_point` in `type`, so that padding it with 0 adds nothing to a sum."""
    offset = single(b, zero_point)
    return value if is_zero(offset) else b.map(value, lambda x: minus(x.to(type), offset))
