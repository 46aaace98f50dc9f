"""What the lowerings of TOSA share."""

from refc.dialects import linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import ElementType, type_of
from refc.dialects.scalar.expression import Constant, Scalar, maximum, minimum, select
from refc.dialects.tosa.base import Ordering
from refc.lowering.linalg.builder import Builder


def single(b: Builder, value: Value) -> Scalar:
    """The element of a tensor that has only one: a constant if it is one."""
    op = value.owner
    if isinstance(op, linalg.Generic) and op.nest.is_map:
        element = op.nest.values[op.results.index(value)]
        if isinstance(element, Constant):
            return element
    return b.extract(value, [0] * type_of(value).rank)


def is_zero(x: Scalar) -> bool:
    return isinstance(x, Constant) and bool(x.value == 0)


def minus(x: Scalar, zero_point: Scalar) -> Scalar:
    return x if is_zero(zero_point) else x - zero_point.to(x.type)


def plus(x: Scalar, zero_point: Scalar) -> Scalar:
    return x if is_zero(zero_point) else x + zero_point.to(x.type)


def centred(b: Builder, value: Value, zero_point: Value, type: ElementType) -> Value:
    """`value - zero_point` in `type`, so that padding it with 0 adds nothing to a sum."""
    offset = single(b, zero_point)
    return value if is_zero(offset) else b.map(value, lambda x: minus(x.to(type), offset))


def extreme(op: Ordering, is_max: bool, x: Scalar, y: Scalar) -> Scalar:
    chosen = maximum(x, y) if is_max else minimum(x, y)
    return select(x.ne(x), y, select(y.ne(y), x, chosen)) if op.ignores_nan else chosen


def lowered(b: Builder, op: Op) -> Value:
    """The result of a StableHLO op that does part of the work."""
    with b.nested():
        return b.lower(b.insert(op))[0]
