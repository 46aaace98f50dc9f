"""Generates cases of the ops that take indices, which may be out of bounds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.conformance.spelling import named, record, region
from refc.conformance.suite.case import Case
from refc.conformance.suite.values import Draw, limits, narrowed, widened
from refc.conformance.suite.writing import case, combining, computed, covers
from refc.elements import Array


def _starts() -> Iterator[tuple[str, str, Array]]:
    """Yields a corner, a variant and three starts of a 2 by 3 window in a 5 by 6 tensor."""
    yield "ordinary", "", np.array([[1, 2], [3, 0], [0, 3]], np.int32)
    yield "out-of-bounds", "above", np.array([[1, 6], [5, 0], [7, 9]], np.int32)
    yield "out-of-bounds", "below", np.array([[-2, 1], [1, -3], [-4, -4]], np.int32)
    yield "out-of-bounds", "partly", np.array([[4, 1], [-1, 0], [1, 4]], np.int32)
    for dtype in ("i8", "ui8", "i32", "ui32", "i64", "ui64"):
        least, most = int(limits(dtype).min), int(limits(dtype).max)
        far = np.array([[most, least], [1, most // 2 + 2], [least, most]], object)
        yield "out-of-bounds", f"farthest-{dtype}", narrowed(far, dtype)


def _window(start: Array) -> tuple[slice, slice]:
    row, column = (min(max(int(i), 0), 3) for i in start)
    return slice(row, row + 2), slice(column, column + 3)


def _operands_and_starts(draw: Draw) -> Iterator[tuple[str, str, Array, Array]]:
    for corner, variant, starts in _starts():
        yield corner, variant, draw.varied(5, 6), starts
    for corner, x in draw.tensors(5, 6, empty=None):
        if corner != "ordinary":
            yield corner, "", x, next(_starts())[2]


@covers("dynamic_slice")
def dynamic_slice(draw: Draw) -> Iterator[Case]:
    for corner, variant, x, (start, *_) in _operands_and_starts(draw):
        sizes = named(slice_sizes=[2, 3])
        yield case(draw, corner, [x, *start], [x[_window(start)]], sizes, variant=variant)
    yield case(draw, "empty", [x, *start], [x[:0, :3]], named(slice_sizes=[0, 3]))


@covers("dynamic_update_slice")
def dynamic_update_slice(draw: Draw) -> Iterator[Case]:
    for corner, variant, x, (start, *_) in _operands_and_starts(draw):
        update, result = draw.varied(2, 3), x.copy()
        result[_window(start)] = update
        yield case(draw, corner, [x, update, *start], [result], variant=variant)
    yield case(draw, "empty", [x, update[:0], *start], [x])


class _Layout(NamedTuple):
    """Holds the dimension numbers of a gather or a scatter."""

    window_dims: Sequence[int]
    collapsed_dims: Sequence[int]
    index_map: Sequence[int]
    index_vector_dim: int
    operand_batching_dims: Sequence[int] = ()
    indices_batching_dims: Sequence[int] = ()

    def attribute(self, name: str, keys: Sequence[str]) -> str:
        fields: dict[str, Any] = dict(zip(keys, self, strict=True))
        return record(name, **fields)


_WINDOWS = _Layout([1, 2], [], [0, 1], 1)
_ROWS = _Layout([1], [0], [0], 1)
_POINTS = _Layout([], [0, 1], [1, 0], 0)
_BATCHED = _Layout([], [1], [1], 2, [0], [0])

_GATHER_KEYS = (
    *("offset_dims", "collapsed_slice_dims", "start_index_map", "index_vector_dim"),
    *("operand_batching_dims", "start_indices_batching_dims"),
)
_SCATTER_KEYS = (
    *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
    *("index_vector_dim", "input_batching_dims", "scatter_indices_batching_dims"),
)


@covers("gather dynamic_gather")
def gather(draw: Draw) -> Iterator[Case]:
    def one(
        corner: str, variant: str, x: Array, at: Array, result: Array, layout: _Layout, *sizes: int
    ) -> Case:
        numbers = f"dimension_numbers = {layout.attribute('stablehlo.gather', _GATHER_KEYS)}"
        slices = {"slice_sizes": sizes}
        return case(draw, corner, [x, at], [result], numbers, sizes=slices, variant=variant)

    for corner, variant, x, starts in _operands_and_starts(draw):
        result = np.stack([x[_window(start)] for start in starts])
        yield one(corner, variant, x, starts, result, _WINDOWS, 2, 3)
    x = draw.varied(5, 6)
    for corner, rows in (("ordinary", [4, 0, 4]), ("out-of-bounds", [5, -1, 7]), ("empty", [])):
        at = np.array(rows, np.int32)
        yield one(corner, "rows", x, at[:, None], x[at.clip(0, 4)], _ROWS, 1, 6)
    at = draw.whole(0, 4, 2, 7)
    yield one("ordinary", "points", x, at, x[at[1], at[0]], _POINTS, 1, 1)
    at = draw.whole(0, 5, 5, 3)
    yield one("ordinary", "batched", x, at, np.take_along_axis(x, at, 1), _BATCHED, 1, 1)


@covers("scatter")
def scatter(draw: Draw) -> Iterator[Case]:
    scalar = draw.scalar_type
    adding = combining("add", scalar)
    replacing = region({"%a": scalar, "%b": scalar}, [], {"%b": scalar})

    def one(
        corner: str, variant: str, given: list[Array], result: Array, layout: _Layout, body: str
    ) -> Case:
        numbers = layout.attribute("stablehlo.scatter", _SCATTER_KEYS)
        stated = f"scatter_dimension_numbers = {numbers}"
        return computed(draw, corner, given, [result], stated, regions=[body], variant=variant)

    for corner, variant, starts in _starts():
        x, updates = draw.small(5, 6), draw.small(3, 2, 3)
        result = x.copy()
        for n, i, j in np.ndindex(updates.shape):
            row, column = int(starts[n, 0]) + i, int(starts[n, 1]) + j
            # The spec checks the bounds of each element on its own.
            if 0 <= row < 5 and 0 <= column < 6:
                result[row, column] += updates[n, i, j]
        yield one(corner, variant, [x, starts, updates], result, _WINDOWS, adding)
    for corner, updates in draw.tensors(3, 6):
        x, at = draw.varied(5, 6), np.array([4, 0, 2], np.int32)[: len(updates)]
        result = x.copy()
        result[at] = updates
        yield one(corner, "rows", [x, at[:, None], updates], result, _ROWS, replacing)
    x = draw.small(5, 6)
    at, updates, result = draw.whole(0, 2, 2, 20), draw.small(20), x.copy()
    np.add.at(result, (at[1], at[0]), updates)
    yield one("ordinary", "repeated", [x, at, updates], result, _POINTS, adding)
    at, updates, result = draw.whole(0, 5, 5, 3), draw.small(5, 3), x.copy()
    np.add.at(result, (np.arange(5)[:, None], at), updates)
    yield one("ordinary", "batched", [x, at, updates], result, _BATCHED, adding)


def taking_rows(draw: Draw, corner: str, x: Array, at: Array) -> Case:
    numbers = f"dimension_numbers = {_ROWS.attribute('stablehlo.gather', _GATHER_KEYS)}"
    sizes = {"slice_sizes": [1, x.shape[1]]}
    return case(draw, corner, [x, at[:, None]], [x[at]], numbers, sizes=sizes)


def adding_rows(draw: Draw, corner: str, x: Array, updates: Array, **more: Any) -> Case:
    """Makes a case that adds each row of `updates` to a random row of `x`."""
    at, result = draw.whole(0, len(x) - 1, len(updates)), widened(x)
    np.add.at(result, at, widened(updates))
    stated = f"scatter_dimension_numbers = {_ROWS.attribute('stablehlo.scatter', _SCATTER_KEYS)}"
    given, body = [x, at[:, None], updates], combining("add", draw.scalar_type)
    return computed(draw, corner, given, [draw.of(result)], stated, regions=[body], **more)


@covers("torch_index_select")
def torch_index_select(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(3, 5):
        at = draw.whole(0, 4, 4)
        yield case(draw, corner, [x, at], [x[:, at]], named(dim=1, batch_dims=0))
