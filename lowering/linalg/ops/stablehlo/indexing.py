"""This module lowers the ops that read and write at computed indices."""

import math
from collections.abc import Sequence
from functools import partial

from refc.dialects import stablehlo
from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Scalar,
    as_scalar,
    clamp,
    maximum,
    select,
)
from refc.dialects.scalar.indices import Indices, shifted
from refc.dialects.stablehlo.common import pick
from refc.lowering.linalg.builder import Builder, Sizes, lowers
from refc.lowering.linalg.builder.movement import inserted, sliced


def _require_fit(b: Builder, sizes: Sizes, whole: Indices) -> None:
    for size, limit in zip(map(as_scalar, sizes), whole, strict=True):
        b.require(size <= limit, "has a slice of {0} in a size of {1}", size, limit)


def _clamped_starts(
    b: Builder, starts: Sequence[Value], sizes: Sizes, operand: Value
) -> list[Index]:
    _require_fit(b, sizes, b.shape(operand))
    slacks = [whole - size for whole, size in zip(b.shape(operand), sizes, strict=True)]
    return [
        slack if slack is ZERO else clamp(b.offset(start), 0, slack)
        for start, slack in zip(starts, slacks, strict=True)
    ]


@lowers(stablehlo.DynamicSlice)
def dynamic_slice(op: stablehlo.DynamicSlice, b: Builder) -> Value:
    """result[i] = operand[start + i], with the start clamped so that the slice fits."""
    starts = _clamped_starts(b, op.start_indices, op.slice_sizes, op.operand)
    return sliced(b, op.operand, starts, op.slice_sizes)


@lowers(stablehlo.DynamicUpdateSlice)
def dynamic_update_slice(op: stablehlo.DynamicUpdateSlice, b: Builder) -> Value:
    """result[start + i] = update[i], with the start clamped so that the update fits."""
    starts = _clamped_starts(b, op.start_indices, b.shape(op.update), op.operand)
    return inserted(b, op.operand, op.update, partial(shifted, starts))


def _require_batches(b: Builder, slices: stablehlo.Slices, operand: Value, indices: Value) -> None:
    for d, paired in zip(slices.operand_batching_dims, slices.indices_batching_dims, strict=True):
        b.equal(b.shape(operand)[d], b.shape(indices)[paired])
    if slices.vector_dim < len(b.shape(indices)):
        b.equal(b.shape(indices)[slices.vector_dim], len(slices.start_dims))


@lowers(stablehlo.Gathering)
def gather(op: stablehlo.Gathering, b: Builder) -> Value:
    """result[i] = operand[start + offset], with the start read from the indices and clamped."""
    slices, whole, indices = op.slices, b.shape(op.operand), b.shape(op.start_indices)
    sizes = list(map(as_scalar, op.sizes)) if isinstance(op.sizes, tuple) else b.sizes_in(op.sizes)
    shape = slices.shape(indices, pick(sizes, slices.spanned_dims(len(whole))))
    # An empty result reads nothing, so no slice has to fit in a dynamic size, which may be 0.
    reads = as_scalar(math.prod(shape)) > 0
    pairs = zip(sizes, whole, strict=True)
    _require_fit(b, [select(reads, n, 0) if (n <= m).known is None else n for n, m in pairs], whole)
    for size in pick(sizes, slices.collapsed_dims + slices.operand_batching_dims):
        b.require(size <= 1, "has a slice of {0} in a dimension that it drops", size)
    _require_batches(b, slices, op.operand, op.start_indices)

    def element(*index: Index) -> Scalar:
        source, starts = slices.locate(index, len(whole), len(indices))
        for d, at in starts.items():
            start = clamp(b.offset(op.start_indices, at), 0, whole[d] - maximum(sizes[d], 1))
            source[d] = start + source.get(d, 0)
        return b.extract(op.operand, [source.get(d, 0) for d in range(len(whole))])

    return b.tabulate(shape, element)


@lowers(stablehlo.Scatter)
def scatter(op: stablehlo.Scatter, b: Builder) -> Sequence[Value]:
    """results[start + offset] = body(results[start + offset], updates[i]), if that is in range."""
    slices, combiner = op.slices, op.combiner
    whole, sizes = b.common_shape(*op.inputs), b.common_shape(*op.updates)
    indices = b.shape(op.scatter_indices)
    _require_batches(b, slices, op.inputs[0], op.scatter_indices)
    sizes = list(map(b.equal, sizes, slices.shape(indices, pick(sizes, slices.window_dims))))

    def step(held: list[Scalar], index: Indices) -> tuple[list[Index], list[Scalar]]:
        target, starts = slices.locate(index, len(whole), len(indices))
        for d, at in starts.items():
            start = b.offset(op.scatter_indices, at)
            if op.drops_windows and (size := op.window_sizes(sizes).get(d, ONE)) is not ONE:
                start = select((start >= 0) & (start + size <= whole[d]), start, -size)
            target[d] = start + target.get(d, 0)
        combined = b.combine(combiner, held + [b.extract(u, index) for u in op.updates])
        return [target.get(d, ZERO) for d in range(len(whole))], combined

    # A dimension that alone decides an index of the result can never bring two updates together.
    follows, _ = slices.locate(range(len(sizes)), len(whole), len(indices))
    apart = [dim for d, dim in follows.items() if d not in slices.start_dims]
    ordered = [d for d in range(len(sizes)) if d not in apart]
    if all(sizes[d] is ONE for d in ordered if d not in slices.window_dims):
        ordered = []  # The elements of one window cannot meet either.
    types = (combiner.held_as(element_of(result)) for result in op.results)
    held = list(map(b.convert, (b.reshape(x, whole) for x in op.inputs), types))
    return b.rounded(b.scatter(held, sizes, ordered, step), op.results)
