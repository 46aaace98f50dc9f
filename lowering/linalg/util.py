"""Lowerings of the ops with which IREE's tests hide values, and of its constants."""

from collections.abc import Sequence

from refc.dialects import parameters, util
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Value
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.constants import emit_constant


@lowers(util.OptimizationBarrier)
def optimization_barrier(op: util.OptimizationBarrier, b: Builder) -> Sequence[Value]:
    """The operands."""
    return op.values


@lowers(util.DynamicConstant)
def dynamic_constant(op: util.DynamicConstant, b: Builder) -> Value:
    """The constant, whose sizes are known after all."""
    return emit_constant(op.value, b)


@lowers(parameters.Constant)
def flow_constant(op: parameters.Constant, b: Builder) -> Value:
    """An ordinary constant, if its elements are spelled out."""
    return emit_constant(op.value, b) if isinstance(op.value, DenseAttr) else op.result
