"""Tells which ops can run before any call: at compile time, or as the module loads."""

from collections.abc import Iterable

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import TensorType
from refc.dialects.iree import parameters, util
from refc.dialects.iree.globals import Load, Store
from refc.dialects.stablehlo.movement import Iota
from refc.dialects.upstream import tensor

_BARRIERS = (
    *(util.UnfoldableConstant, util.DynamicConstant),
    *(util.OptimizationBarrier, stablehlo.OptimizationBarrier),
)


_ORDERED = (Load, Store, stablehlo.While, stablehlo.Branching)


def bytes_of(value: Value) -> int:
    """Returns the size of a static tensor in bytes, and 0 for any other value."""
    type = value.type
    return (type.count or 0) * type.element.bytes if isinstance(type, TensorType) else 0


def is_constant(op: Op) -> bool:
    return not op.operands and "value" in op.properties


def _depends_only_on_operands(op: Op) -> bool:
    if op.is_terminator:
        return True
    is_source = not op.operands and not (is_constant(op) or isinstance(op, Iota | tensor.Empty))
    return op.is_pure and not (is_source or isinstance(op, _BARRIERS) or ".rng" in op.name)


def can_move(op: Op) -> bool:
    """Returns whether `op` gives the same results wherever and whenever it runs."""
    return not op.is_terminator and all(map(_depends_only_on_operands, walk(op)))


def can_run_early(ops: Iterable[Op]) -> bool:
    """Returns whether these ops have no effect but on globals."""
    return all(isinstance(op, _ORDERED) or _depends_only_on_operands(op) for op in ops)


_LEAST_WEIGHT_BYTES = 1 << 16  # A smaller constant is cheap to rearrange in the interpreter.


def is_weight(op: object) -> bool:
    """Returns whether `op` gives a named parameter or a large constant."""
    if not isinstance(op, Op) or op.operands or not can_move(op):
        return False
    value = op.properties.get("value")
    is_large = isinstance(value, DenseAttr) and len(value.data[0]) >= _LEAST_WEIGHT_BYTES
    return is_large or (isinstance(op, parameters.Constant) and not isinstance(value, DenseAttr))
