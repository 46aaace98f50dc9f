"""Generates cases of reductions and sorts, whose results do not depend on the order of work."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refc.conformance.spelling import dense, named, region
from refc.conformance.suite.case import Case
from refc.conformance.suite.movement import padded
from refc.conformance.suite.values import Draw, limits, widened
from refc.conformance.suite.writing import case, combining, comparing, computed, covers
from refc.elements import Array

_FOLDS: dict[str, Any] = {
    **{op: getattr(np, op) for op in ("add", "multiply", "maximum", "minimum")},
    **{op: getattr(np, f"bitwise_{op}") for op in ("and", "or", "xor")},
}


def _identity(draw: Draw, op: str) -> Array:
    """Returns the op's identity, the only initial value that may be used many times."""
    if op not in ("maximum", "minimum"):
        return draw.of(_FOLDS[op].identity)
    info = limits(draw.dtype)
    least, most = (-np.inf, np.inf) if draw.kind == "f" else (info.min, info.max)
    return draw.of(least if op == "maximum" else most)


def _folded(draw: Draw, op: str, x: Array, dimensions: tuple[int, ...]) -> Array:
    start = widened(_identity(draw, op)).item()
    wide = widened(x)
    return draw.of(_FOLDS[op].reduce(wide, dimensions, wide.dtype, initial=start))


def _reduction(
    draw: Draw,
    corner: str,
    op: str,
    x: Array,
    result: Array,
    attributes: str,
    variant: str,
    **more: Any,
) -> Case:
    """Makes a case that folds `x` with `op`, starting from the op's identity."""
    given, body, variant = [x, _identity(draw, op)], combining(op, draw.scalar_type), variant or op
    return computed(
        draw, corner, given, [result], attributes, regions=[body], variant=variant, **more
    )


def reduction_case(
    draw: Draw,
    corner: str,
    op: str,
    x: Array,
    axes: tuple[int, ...],
    variant: str = "",
    **more: Any,
) -> Case:
    result = _folded(draw, op, x, axes)
    return _reduction(draw, corner, op, x, result, named(dimensions=axes), variant, **more)


@covers("reduce")
def reduce(draw: Draw) -> Iterator[Case]:
    one = partial(reduction_case, draw)
    yield one("ordinary", "add", draw.small(3, 4, 2), (0, 2))
    yield one("ordinary", "add", draw.small(1031), (0,), "long")
    yield one("ordinary", "add", draw.small(3, 4), (), "no-dimension")
    yield one("empty", "add", draw.small(3, 0), (1,))
    yield one("empty", "add", draw.small(0, 3), (1,), "no-result")
    yield one("ordinary", "multiply", draw.small(6, 3), (1,))
    for op in ("maximum", "minimum"):
        for corner, x in draw.tensors(8, 3, empty=1):
            yield one(corner, op, x, (1,))
    if draw.kind == "f":
        yield one("nan", "add", draw.of([[1, np.nan, 2], [np.inf, 1, -np.inf], [1, 2, 3]]), (1,))
    else:
        for op in ("and", "or", "xor"):
            yield one("ordinary", op, draw.varied(4, 3), (1,))
    yield _two_at_once(draw)


def _two_at_once(draw: Draw) -> Case:
    x, y, scalar = draw.small(3, 5), draw.varied(3, 5), draw.scalar_type
    body = region(
        dict.fromkeys(("%a", "%b", "%c", "%d"), scalar),
        [f"%s = stablehlo.add %a, %c : {scalar}", f"%m = stablehlo.maximum %b, %d : {scalar}"],
        {"%s": scalar, "%m": scalar},
    )
    given, axes = [x, y, _identity(draw, "add"), _identity(draw, "maximum")], named(dimensions=[1])
    results = [_folded(draw, "add", x, (1,)), _folded(draw, "maximum", y, (1,))]
    return computed(draw, "ordinary", given, results, axes, regions=[body], variant="variadic")


def pooling_case(
    draw: Draw,
    corner: str,
    op: str,
    x: Array,
    variant: str = "",
    edge: int = 1,
    dilation: int = 1,
    **more: Any,
) -> Case:
    whole = padded(x, _identity(draw, op), [0, 0, edge], [0, 1, edge], [0, dilation - 1, 0])
    windows = sliding_window_view(whole, (2, 2 * dilation + 1), (1, 2))
    result = _folded(draw, op, windows[:, ::2, :, :, ::dilation], (3, 4))
    attributes = named(
        window_dimensions=[1, 2, 3],
        window_strides=[1, 2, 1],
        base_dilations=[1, dilation, 1],
        window_dilations=[1, 1, dilation],
    )
    attributes += f", padding = {dense([[0, 0], [0, 1], [edge, edge]])}"
    return _reduction(draw, corner, op, x, result, attributes, variant, **more)


def cumulative_case(draw: Draw, corner: str, x: Array) -> Case:
    """Makes a cumulative sum along the rows of a matrix, as JAX writes it."""
    result, length = draw.of(np.cumsum(widened(x), 1)), x.shape[1]
    attributes = (
        f"{named(window_dimensions=[1, length])}, padding = {dense([[0, 0], [length - 1, 0]])}"
    )
    return _reduction(draw, corner, "add", x, result, attributes, "cumulative")


@covers("reduce_window")
def reduce_window(draw: Draw) -> Iterator[Case]:
    one = partial(pooling_case, draw)
    yield one("ordinary", "add", draw.small(2, 5, 6))
    yield one("ordinary", "add", draw.small(2, 5, 6), "dilated", dilation=2)
    yield one("out-of-bounds", "add", draw.small(2, 5, 6), "negative-padding", edge=-1)
    for corner, x in draw.tensors(2, 5, 6):
        yield one(corner, "maximum", x)


def _distinct(draw: Draw, *shape: int) -> Array:
    return draw.of(np.argsort(draw.whole(0, 1 << 30, *shape), None).reshape(shape))


@covers("select_and_scatter", "iuf")
def select_and_scatter(draw: Draw) -> Iterator[Case]:
    """The windows overlap. No two elements are equal, and there is no padding to select."""
    windows = named(window_dimensions=[1, 3], window_strides=[1, 2])
    regions = [comparing("GE", draw.scalar_type), combining("add", draw.scalar_type)]
    for corner, batch in (("ordinary", 2), ("empty", 0)):
        x, source = _distinct(draw, batch, 7), draw.small(batch, 3)
        result = np.zeros_like(x)
        for row, n in np.ndindex(source.shape):
            result[row, 2 * n + np.argmax(widened(x[row, 2 * n : 2 * n + 3]))] += source[row, n]
        yield computed(draw, corner, [x, source, draw.of(0)], [result], windows, regions=regions)


def sorting_case(draw: Draw, corner: str, x: Array, dimension: int, variant: str = "") -> Case:
    indices = np.argsort(widened(x), dimension, kind="stable").astype(np.int32)
    given = [x, np.indices(x.shape, np.int32)[dimension]]
    results = [np.take_along_axis(x, indices, dimension), indices]
    attributes = f"{named(dimension=dimension)}, is_stable = true"
    body = comparing("LT", draw.scalar_type, "tensor<i32>")
    return case(draw, corner, given, results, attributes, regions=[body], variant=variant)


@covers("sort", "biuf")
def sort(draw: Draw) -> Iterator[Case]:
    """The cases have no NaN, since `LT` is no order with one."""

    one = partial(sorting_case, draw)
    for corner, x in draw.tensors(2, 9, empty=1):
        if corner != "nan":
            yield one(corner, x, 1)
    yield one("ordinary", draw.small(70, 2), 0, "ties")
    yield one("ordinary", draw.varied(2, 5), -1, "negative-dimension")


def top_k_case(draw: Draw, corner: str, x: Array, k: int, variant: str = "") -> Case:
    indices = np.argsort(-widened(x), kind="stable")[:, :k].astype(np.int32)
    results = [np.take_along_axis(x, indices, 1), indices]
    return case(draw, corner, [x], results, named(k=k), variant=variant)


@covers("chlo.top_k", "iuf")
def top_k(draw: Draw) -> Iterator[Case]:
    for corner, variant, x, k in (
        ("ordinary", "", _distinct(draw, 2, 9), 3),
        ("ordinary", "ties", draw.small(2, 9), 5),
        ("extremes", "", draw.among((2, 9), "extremes", "infinity"), 9),
        ("empty", "", draw.varied(2, 9), 0),
    ):
        yield top_k_case(draw, corner, x, k, variant)


@covers("chlo.scan", "iufc")
def scan(draw: Draw) -> Iterator[Case]:
    for variant, step in (("", 1), ("reverse", -1)):
        x, start = draw.small(5, 3), draw.small(3)
        sums = draw.of(np.cumsum(widened(x[::step]), 0) + widened(start))
        code = f"""%y0, %y1 = chlo.scan(%x0) inits(%x1) dimension=0 \
attributes {{is_reverse = {str(step < 0).lower()}}} {{
^bb0(%a: $x1, %b: $x1):
  %r = stablehlo.add %a, %b : $x1
  stablehlo.return %r, %r : $x1, $x1
}} : ($x0, $x1) -> ($y0, $y1)"""
        results = [sums[::step], sums[-1]]
        yield computed(draw, "ordinary", [x, start], results, code=code, variant=variant)
