"""Lowerings of the custom calls that JAX prints for dynamic sizes."""

from collections.abc import Sequence

from refc.dialects.chlo.top_k import DynamicTopK
from refc.dialects.core.op import Value
from refc.dialects.stablehlo.dynamic_calls import (
    DynamicReduceWindow,
    DynamicRngCall,
    standing_in,
)
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.windows import DynamicWindow, paddings_in
from refc.lowering.linalg.ops.stablehlo.reductions import fold_windows
from refc.lowering.linalg.ops.top_k import top_k_of


@lowers(DynamicReduceWindow)
def dynamic_reduce_window(op: DynamicReduceWindow, b: Builder) -> Sequence[Value]:
    """As `reduce_window`."""
    extents, strides, base_dilations, dilations = map(b.integers_in, op.steps)
    for step in (*extents, *strides, *base_dilations, *dilations):
        b.require(step > 0, "has the window size or step {0}, which is not positive", step)
    rows = zip(
        strides, paddings_in(b, op.padding, len(extents)), base_dilations, dilations, strict=True
    )
    windows = [
        DynamicWindow(stride, *pads, base, dilation) for stride, pads, base, dilation in rows
    ]
    return fold_windows(op, op.computation, b, op.reduced, op.init_values, windows, extents)


@lowers(DynamicTopK)
def dynamic_top_k(op: DynamicTopK, b: Builder) -> Sequence[Value]:
    """As `chlo.top_k`."""
    operand, k = op.inputs[0], b.size(b.on_host(op.inputs[1]))
    b.require_sizes(k)
    with standing_in(op.static(), op) as static:
        return top_k_of(b, operand, static.key, k)


@lowers(DynamicRngCall)
def dynamic_rng_call(op: DynamicRngCall, b: Builder) -> Sequence[Value]:
    """As the op that it means."""
    return b.lower(b.insert(op.generator()))
