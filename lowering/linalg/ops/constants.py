"""This module lowers constants. A splat must not become bytes, as it may be vast."""

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value
from refc.dialects.iree import parameters, util
from refc.dialects.scalar.expression import Constant
from refc.dialects.upstream import arith
from refc.lowering.linalg.builder import Builder, lowers

_LONGEST_STORED_SPLAT = 4096  # A splat of up to this many elements may become bytes.


@lowers(arith.Constant)
def constant(op: arith.Constant, b: Builder) -> Value:
    """The op stays, unless it is a long splat, which becomes a loop nest."""
    if isinstance(op.value, DenseAttr) and op.value.is_splat and _is_long(op.value):
        return emit_constant(op.value, b)
    return op.result


@lowers(stablehlo.Constant)
def stablehlo_constant(op: stablehlo.Constant, b: Builder) -> Value:
    """A splat becomes a loop nest, so that it fuses. Other constants stay bytes."""
    return emit_constant(op.value, b, stores_splats=False)


@lowers(parameters.Constant, util.DynamicConstant)
def flow_constant(op: Op, b: Builder) -> Value:
    """The op becomes an ordinary constant, if its elements are spelled out."""
    value = op.properties["value"]
    return emit_constant(value, b) if isinstance(value, DenseAttr) else op.result


def emit_constant(value: DenseAttr, b: Builder, stores_splats: bool = True) -> Value:
    if not value.is_splat or (stores_splats and not _is_long(value)):
        return b.insert(arith.Constant.of(value)).result
    element = Constant(value.type.element, (), value.data[0])
    return b.tabulate(value.type.static_shape, lambda *index: element)


def _is_long(value: DenseAttr) -> bool:
    return (value.type.count or 0) > _LONGEST_STORED_SPLAT
