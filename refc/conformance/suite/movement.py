"""Generates cases of the ops that move elements by a fixed rule."""

from collections.abc import Iterator, Sequence

import numpy as np

from refc.conformance.spelling import named
from refc.conformance.suite.case import Case
from refc.conformance.suite.values import Draw
from refc.conformance.suite.writing import case, covers
from refc.elements import Array


@covers("transpose", narrow=True)
def transpose(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(2, 3, 5):
        yield case(draw, corner, [x], [x.transpose(2, 0, 1)], named(permutation=[2, 0, 1]))


@covers("reverse")
def reverse(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(2, 3, 5):
        yield case(draw, corner, [x], [np.flip(x, (0, 2))], named(dimensions=[2, 0]))


@covers("reshape dynamic_reshape")
def reshape(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(2, 3, 4):
        shape = (4, 3 * len(x))
        yield case(draw, corner, [x], [x.reshape(shape)], constants=[shape] * draw.is_dynamic)


@covers("broadcast_in_dim dynamic_broadcast_in_dim")
def broadcast_in_dim(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(3, 1, 4):
        shape = (4, 2, 5, len(x))
        result = np.broadcast_to(x.transpose(2, 1, 0)[:, None], shape)
        placed = named(broadcast_dimensions=[3, 2, 0])
        yield case(draw, corner, [x], [result], placed, constants=[shape] * draw.is_dynamic)


@covers("broadcast")
def broadcast(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(3, 4):
        result = np.broadcast_to(x, (2, 5, *x.shape))
        yield case(draw, corner, [x], [result], named(broadcast_sizes=[2, 5]))


@covers("concatenate", narrow=True)
def concatenate(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(3, 4, empty=1):
        parts = [draw.varied(3, 2), x, draw.varied(3, 1)]
        yield case(draw, corner, parts, [np.concatenate(parts, 1)], named(dimension=1))


@covers("slice real_dynamic_slice")
def slice_(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(4, 8):
        starts, limits = [len(x) // 4, 2], [len(x), 7]
        bounds = {"start_indices": starts, "limit_indices": limits, "strides": [1, 2]}
        yield case(draw, corner, [x], [x[len(x) // 4 :, 2:7:2]], sizes=bounds)


def padded(
    x: Array, value: Array, low: Sequence[int], high: Sequence[int], interior: Sequence[int]
) -> Array:
    sizes = zip(x.shape, low, high, interior, strict=True)
    result = np.full([a + n + max(n - 1, 0) * gap + b for n, a, b, gap in sizes], value, x.dtype)
    for index in np.ndindex(x.shape):
        place = tuple(a + i * (gap + 1) for i, a, gap in zip(index, low, interior, strict=True))
        if all(0 <= i < n for i, n in zip(place, result.shape, strict=True)):
            result[place] = x[index]
    return result


@covers("pad dynamic_pad")
def pad(draw: Draw) -> Iterator[Case]:
    def one(corner: str, x: Array, low: list[int], high: list[int], variant: str = "") -> Case:
        value, interior = draw.varied(), [1, 2]
        result = padded(x, value, low, high, interior)
        amounts = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": interior}
        return case(draw, corner, [x, value], [result], sizes=amounts, variant=variant)

    for corner, x in draw.tensors(3, 4):
        yield one(corner, x, [1, 0], [2, 1])
    yield one("out-of-bounds", draw.varied(3, 4), [-1, 2], [1, -4], "negative")


@covers("get_dimension_size")
def get_dimension_size(draw: Draw) -> Iterator[Case]:
    for corner, size in (("ordinary", 3), ("empty", 0)):
        yield case(draw, corner, [draw.varied(2, size)], [np.int32(size)], named(dimension=1))
