"""This module lowers the ops of the `tensor` dialect."""

from collections.abc import Callable, Sequence

from refc.dialects.core.op import Value
from refc.dialects.linalg.forms import CheckedExtract
from refc.dialects.scalar.expression import ZERO, maximum
from refc.dialects.scalar.indices import Indices, shifted
from refc.dialects.scalar.ranges import within
from refc.dialects.stablehlo.common import pick
from refc.dialects.upstream import tensor
from refc.dialects.upstream.shape.ops import extent
from refc.dialects.upstream.tensor import shapes, slices
from refc.dialects.upstream.tensor.bodies import Iteration
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.bodies import SCOPE, enforce
from refc.lowering.linalg.builder.host import traced
from refc.lowering.linalg.builder.movement import concatenated, inserted, listed, padded
from refc.lowering.linalg.builder.nests import emit_empty


@lowers(tensor.Empty)
def empty(op: tensor.Empty, b: Builder) -> Value:
    """The op stays. Its sizes are checked, and become static where they are constants."""
    return emit_empty(b, b.result_sizes(op), op.element_type)


@lowers(tensor.Dim)
def dim(op: tensor.Dim, b: Builder) -> Value:
    """result = size[index]."""
    return b.emit(extent(b.require, list(b.shape(op.source)), b.for_host(traced(op.index))))


@lowers(tensor.FromElements)
def from_elements(op: tensor.FromElements, b: Builder) -> Value:
    """result[i] = elements[i], in row-major order."""
    elements = [traced(element) for element in op.elements]
    return b.reshape(listed(b, elements, op.element_type), op.type.static_shape)


@lowers(tensor.CollapseShape)
def collapse_shape(op: tensor.CollapseShape, b: Builder) -> Value:
    """The result has the same elements in the same order."""
    return b.reshape(op.source, op.merged(b.shape(op.source)))


@lowers(tensor.ExpandShape)
def expand_shape(op: tensor.ExpandShape, b: Builder) -> Value:
    """The result has the same elements in the same order."""
    given = [b.for_host(traced(size)) for size in op.output_shape]
    sizes = b.checked_sizes(op.expanded(b.shape(op.source), given))
    for size, merged in zip(b.shape(op.source), op.merged(sizes), strict=True):
        b.equal(size, merged)
    return b.reshape(op.source, sizes)


@lowers(shapes.Reshape)
def reshape(op: shapes.Reshape, b: Builder) -> Value:
    """The result has the same elements in the same order."""
    sizes = b.declared_sizes(b.sizes_in(op.shape), op.type)
    return b.checked_reshape(op.source, sizes)


@lowers(shapes.Splat)
def splat(op: shapes.Splat, b: Builder) -> Value:
    """result[i] = element."""
    return b.tabulate(b.result_sizes(op), lambda *_: traced(op.element))


@lowers(shapes.Generate)
def generate(op: shapes.Generate, b: Builder) -> Value:
    """result[i] = body(i)."""
    iteration = Iteration(op, SCOPE, b.result_sizes(op))
    [element] = iteration.run(op.body, iteration.loops)
    enforce(b, iteration)
    return b.tabulate(iteration.sizes, lambda *_: element)


@lowers(slices.Pad)
def pad(op: slices.Pad, b: Builder) -> Value:
    """result[i] = source[i - low] where that exists, and else body(i)."""
    low, high = b.mixed(op.static_low, op.low), b.mixed(op.static_high, op.high)
    sizes = b.checked_sizes(shifted(shifted(low, b.shape(op.source)), high))
    iteration = Iteration(op, SCOPE, sizes)
    _, fill = op.padding(iteration, low)
    enforce(b, iteration)
    return padded(b, op.source, sizes, low, fill)


@lowers(slices.Concat)
def concat(op: slices.Concat, b: Builder) -> Value:
    """result[i] = inputs[k][i - start[k]], for the last k that starts at or before i."""
    return concatenated(b, op.inputs, op.dim)


def _checked_slice(
    op: slices.Slicing, b: Builder, part: Value, whole: Value
) -> tuple[Indices, Callable[[Indices], Indices]]:
    """Returns the sizes of `part`, and a function from its indices to those of `whole`."""
    offsets, sizes, strides = (b.mixed(*each) for each in op.lists)
    sizes, kept = b.checked_sizes(sizes), op.kept(part)
    for first, size, stride, room in zip(offsets, sizes, strides, b.shape(whole), strict=True):
        longest = room // maximum(size - 1, 1)  # A longer stride could wrap around.
        has_stride = (stride <= longest) & (stride >= -longest) & stride.ne(0)
        ends = within(first, room) & within(first + (size - 1) * stride, room)
        fits = size.eq(0) | (ends & (size.eq(1) | has_stride))
        b.require(fits, slices.SLICE_OUT_OF_RANGE, size, first, stride, room)

    def place(index: Indices) -> Indices:
        at = dict(zip(kept, index, strict=True))
        return [first + at.get(d, ZERO) * strides[d] for d, first in enumerate(offsets)]

    return pick(sizes, kept), place


@lowers(slices.ExtractSlice)
def extract_slice(op: slices.ExtractSlice, b: Builder) -> Value:
    """result[i] = source[offset + i * stride]."""
    sizes, place = _checked_slice(op, b, op.result, op.source)
    return b.tabulate(sizes, lambda *index: b.extract(op.source, place(index)))


@lowers(slices.InsertSlice)
def insert_slice(op: slices.InsertSlice, b: Builder) -> Value:
    """result[offset + i * stride] = source[i], and the other elements are those of `dest`."""
    sizes, place = _checked_slice(op, b, op.source, op.dest)
    part = b.reshape(op.source, list(map(b.equal, sizes, b.shape(op.source))))
    return inserted(b, op.dest, part, place)


def _checked_index(b: Builder, indices: Sequence[Value], whole: Value) -> Indices:
    index = list(map(b.host_scalar, indices))
    for i, size in zip(index, b.shape(whole), strict=True):
        b.require(within(i, size), slices.INDEX_OUT_OF_RANGE, i, size)
    return index


@lowers(slices.Insert)
def insert(op: slices.Insert, b: Builder) -> Sequence[Value]:
    """result[indices] = scalar, once the indices are known to be in range."""
    index = _checked_index(b, op.indices, op.dest)
    return b.scatter([op.dest], [], [], lambda held, i: (index, [traced(op.scalar)]))


@lowers(CheckedExtract)
def checked_extract(op: CheckedExtract, b: Builder) -> Value:
    """result = tensor[indices], once the indices are known to be in range."""
    return b.emit(b.extract(op.tensor, _checked_index(b, op.indices, op.tensor)))
