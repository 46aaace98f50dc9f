"""Constants that are not StableHLO's own. A splat must not become bytes, as it may be vast."""

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Value
from refc.dialects.iree import parameters, util
from refc.dialects.scalar.expression import Constant
from refc.dialects.upstream import arith
from refc.lowering.linalg.builder import Builder, lowers

_LONGEST_STORED_SPLAT = 4096


@lowers(arith.Constant)
def constant(op: arith.Constant, b: Builder) -> Value:
    """The same op. Only a long splat becomes a loop nest."""
    if isinstance(op.value, DenseAttr) and _is_long_splat(op.value):
        return emit_constant(op.value, b)
    return op.result


@lowers(util.DynamicConstant)
def dynamic_constant(op: util.DynamicConstant, b: Builder) -> Value:
    """The constant, whose sizes are known after all."""
    return emit_constant(op.value, b)


@lowers(parameters.Constant)
def flow_constant(op: parameters.Constant, b: Builder) -> Value:
    """An ordinary constant, if its elements are spelled out."""
    return emit_constant(op.value, b) if isinstance(op.value, DenseAttr) else op.result


def emit_constant(value: DenseAttr, b: Builder) -> Value:
    if not _is_long_splat(value):
        return b.insert(arith.Constant.of(value)).result
    element = Constant(value.type.element, (), value.data[0])
    return b.tabulate(value.type.static_shape, lambda *index: element)


def _is_long_splat(value: DenseAttr) -> bool:
    return value.is_splat and (value.type.count or 0) > _LONGEST_STORED_SPLAT
