"""Writes StableHLO ops. Each function works out its result's shape and spells its attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refc.conformance.fuzzing.writer import Shape, Tensor, Writer
from refc.conformance.spelling import dense, record
from refc.dialects.core.windows import Window
from refc.dialects.stablehlo.common import others, pick
from refc.elements import DTYPES


def broadcast(w: Writer, x: Tensor, shape: Shape, dims: Sequence[int] = ()) -> Tensor:
    if None not in shape:
        return w.op("broadcast_in_dim", [x], shape, broadcast_dimensions=dims)
    operands = [x, w.shape_tensor(shape)]
    return w.op("dynamic_broadcast_in_dim", operands, shape, broadcast_dimensions=dims)


def full(w: Writer, value: float, like: Tensor) -> Tensor:
    scalar = w.constant(value, like.element)
    return w.hidden(broadcast(w, scalar, like.shape)) if like.rank else scalar


def iota(w: Writer, shape: Shape, axis: int, element: str = "i32") -> Tensor:
    name, sizes = ("dynamic_iota", [w.shape_tensor(shape)]) if None in shape else ("iota", [])
    return w.op(name, sizes, shape, element=element, iota_dimension=axis)


def convert(w: Writer, x: Tensor, element: str) -> Tensor:
    # The value is clamped, since the integer type must be able to hold it.
    if x.kind == "f" and DTYPES[element].kind in "iu":
        x = w.map("select", compare(w, "EQ", x, x), x, full(w, 0, x))
        x = w.map("clamp", full(w, 0 if element[0] == "u" else -100, x), x, full(w, 100, x))
    return x if x.element == element else w.op("convert", [x], x.shape, element=element)


def compare(w: Writer, direction: str, x: Tensor, y: Tensor, **settings: Any) -> Tensor:
    spelled = f"#stablehlo<comparison_direction {direction}>"
    return w.op("compare", [x, y], x.shape, element="i1", comparison_direction=spelled, **settings)


def transpose(w: Writer, x: Tensor, order: Sequence[int]) -> Tensor:
    return w.op("transpose", [x], pick(x.shape, order), permutation=order)


def strided_slice(w: Writer, x: Tensor, ranges: Sequence[range]) -> Tensor:
    starts, limits, strides = zip(*((r.start, r.stop, r.step) for r in ranges), strict=True)
    shape = map(len, ranges)
    return w.op("slice", [x], shape, start_indices=starts, limit_indices=limits, strides=strides)


def combiner(w: Writer, name: str, element: str) -> str:
    return w.region([((), element)] * 2, lambda a, b: [w.map(name, a, b)])


def identity(w: Writer, name: str, x: Tensor) -> Tensor:
    """Returns the identity of `name`. A reduction's order is free only if it starts from that."""
    least: float = -np.inf if x.kind == "f" else 0
    most: float = np.inf if x.kind == "f" else 1
    if x.kind in "iu":
        least, most = np.iinfo(DTYPES[x.element]).min, np.iinfo(DTYPES[x.element]).max
    values = {"maximum": least, "minimum": most, "multiply": 1, "and": -1}
    return w.constant(values.get(name, 0), x.element)


def reduce(w: Writer, name: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    shape, body = pick(x.shape, others(x.rank, axes)), combiner(w, name, x.element)
    return w.op("reduce", [x, identity(w, name, x)], shape, body, dimensions=axes)


def softmax(w: Writer, x: Tensor, axis: int) -> Tensor:
    def along_axis(name: str, y: Tensor) -> Tensor:
        return broadcast(w, reduce(w, name, y, [axis]), x.shape, others(x.rank, [axis]))

    powers = w.map("exponential", w.map("subtract", x, along_axis("maximum", x)))
    return w.map("divide", powers, along_axis("add", powers))


def dot(
    w: Writer, x: Tensor, y: Tensor, contracted: tuple[int, int], batch: Sequence[int] = ()
) -> Tensor:
    """Writes a `dot_general`, whose operands have their `batch` dimensions at the same axes."""
    left, right = contracted
    shape = pick(x.shape, [*batch, *others(x.rank, batch, [left])])
    shape += pick(y.shape, others(y.rank, batch, [right]))
    batching = {"lhs_batching_dimensions": batch, "rhs_batching_dimensions": batch}
    contracting = {"lhs_contracting_dimensions": [left], "rhs_contracting_dimensions": [right]}
    numbers = record("stablehlo.dot", **batching, **contracting)
    return w.op("dot_general", [x, y], shape, dot_dimension_numbers=numbers)


def padding_of(windows: Sequence[Window]) -> str:
    return dense([[window.low, window.high] for window in windows])


def reduce_window(
    w: Writer, name: str, x: Tensor, windows: Sequence[Window], extents: Sequence[int]
) -> Tensor:
    return w.op(
        "reduce_window",
        [x, identity(w, name, x)],
        map(Window.positions, windows, x.shape, extents),
        combiner(w, name, x.element),
        window_dimensions=extents,
        window_strides=[window.stride for window in windows],
        window_dilations=[window.dilation for window in windows],
        padding=padding_of(windows),
    )


def gather(w: Writer, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Gathers slices along `axis`. `indices` has the shape [n, 1]."""
    numbers = (
        f"#stablehlo.gather<offset_dims = {[*others(x.rank, [axis])]}, "
        f"collapsed_slice_dims = [{axis}], start_index_map = [{axis}], index_vector_dim = 1>"
    )
    sizes = [1 if d == axis else n for d, n in enumerate(x.sizes)]
    shape = resized(x.shape, axis, indices.shape[0])
    return w.op("gather", [x, indices], shape, dimension_numbers=numbers, slice_sizes=sizes)


def scatter(w: Writer, body: str, x: Tensor, axis: int, indices: Tensor, updates: Tensor) -> Tensor:
    """Scatters slices along `axis`, to where `gather` would read them."""
    numbers = (
        f"#stablehlo.scatter<update_window_dims = {[*others(x.rank, [axis])]}, "
        f"inserted_window_dims = [{axis}], scatter_dims_to_operand_dims = [{axis}], "
        "index_vector_dim = 1>"
    )
    return w.op("scatter", [x, indices, updates], x.shape, body, scatter_dimension_numbers=numbers)


def sort(w: Writer, operands: Sequence[Tensor], axis: int, direction: str) -> None:
    """Sorts by the first operand. As in JAX, all zeros compare equal, and so do all NaNs."""

    def key(x: Tensor) -> Tensor:
        zero = w.constant(0, x.element)
        signless = w.map("select", compare(w, "EQ", x, zero), zero, x)
        return w.map("select", compare(w, "NE", x, x), w.constant(np.nan, x.element), signless)

    def precedes(a: Tensor, b: Tensor, *_: Tensor) -> list[Tensor]:
        if a.kind != "f":
            return [compare(w, direction, a, b)]
        total_order = "#stablehlo<comparison_type TOTALORDER>"
        return [compare(w, direction, key(a), key(b), compare_type=total_order)]

    body = w.region([((), x.element) for x in operands for _ in range(2)], precedes)
    results = [(x.shape, x.element) for x in operands]
    w.ops("sort", operands, results, body, dimension=axis, is_stable="true")


def resized(shape: Shape, axis: int, size: int | None) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
