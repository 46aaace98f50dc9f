"""Constants that are not StableHLO's own. A splat must not become bytes, as it may be vast."""

from refc.dialects import arith
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import Constant
from refc.lowering.linalg.builder import Builder, lowers

_LONGEST_STORED_SPLAT = 4096


@lowers(arith.Constant)
def constant(op: arith.Constant, b: Builder) -> Value:
    """It stays as it is, but for a long splat."""
    if isinstance(op.value, DenseAttr) and _is_long_splat(op.value):
        return emit_constant(op.value, b)
    return op.result


def emit_constant(value: DenseAttr, b: Builder) -> Value:
    if not _is_long_splat(value):
        return b.insert(arith.Constant.of(value)).result
    element = Constant(value.type.element, (), value.data[0])
    return b.tabulate(value.type.static_shape, lambda *index: element)


def _is_long_splat(value: DenseAttr) -> bool:
    return value.is_splat and (value.type.count or 0) > _LONGEST_STORED_SPLAT
