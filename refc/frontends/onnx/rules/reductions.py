"""Lowers the reductions."""

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.folding import ints_of
from refc.frontends.onnx.registry import rule


@rule("ReduceSum")
def reduce_sum(
    x: Array, axes: Array | None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Array:
    listed = [] if axes is None else ints_of(axes, "axes")
    chosen = listed if listed or noop_with_empty_axes else None
    return xp.total(x.widened(), chosen, keep=bool(keepdims)).to(x.dtype)
