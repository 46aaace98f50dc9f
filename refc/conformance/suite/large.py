"""Generates cases at sizes where compilers tile, vectorize, and split work among threads.

The sizes are odd, so every tile size leaves an edge. A sum is of small whole numbers above 0. So it
is exact in any order, each term shows in it, and an element that is never written is wrong.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from refc.conformance.spelling import named
from refc.conformance.suite import algebra, control, indexing, reductions
from refc.conformance.suite.case import Case, Tolerance
from refc.conformance.suite.meanings import MEANINGS
from refc.conformance.suite.values import Draw, approximately, dtypes_of, narrowed, widened
from refc.conformance.suite.writing import COVERED, case, computed, extends, full_names
from refc.elements import Array

_TILED = (31, 139)  # This has more than 2^12 elements.
_THREADED = (263, 269)  # This has more than 2^16 elements.
_HUGE = (1031, 1021)  # This has more than 2^20 elements.
_BOTH = ("f32", "i32")


def _terms(draw: Draw, *shape: int) -> Array:
    return draw.of(draw.whole(1, 3, *shape))


def _spread(draw: Draw, shape: tuple[int, ...]) -> Iterator[Case]:
    """Fills a shape with elements drawn from the first ordinary case of an elementwise op."""
    cases = COVERED[draw.op].generate(Draw(draw.op, draw.dtype))
    small = next(
        x for x in cases if x.corner == "ordinary" and x.variant in ("", "to-i32", "to-f32")
    )
    places = draw.whole(0, len(small.expected[0]) - 1, *shape)
    # The last element is the likeliest to be left out, so it is not 0 if it need not be.
    places.flat[-1] = np.argmax(widened(small.expected[0]) != 0)
    given, wanted = ([x[places] for x in side] for side in (small.arguments, small.expected))
    yield replace(small, corner="large", arguments=given, expected=wanted, is_elementwise=False)


_COMMON = full_names("add subtract multiply maximum exponential select compare convert")


def _elementwise(draw: Draw) -> Iterator[Case]:
    if (draw.op, draw.dtype) == ("stablehlo.add", "i8"):
        return _spread(draw, _HUGE)
    return _spread(draw, _THREADED if draw.op in _COMMON and draw.dtype == "f32" else _TILED)


for _op in dict.fromkeys([*_COMMON, *MEANINGS]):
    _first = "f32" if "f32" in COVERED[_op].dtypes else "i32"
    _dtypes = dtypes_of("iufc") if _op in full_names("add multiply") else [_first]
    extends(_op, "large", *_dtypes)(_elementwise)


@extends("dot_general", "large", *_BOTH, "f64", "i8", "f16", "bf16")
def dot_general(draw: Draw) -> Iterator[Case]:
    def one(variant: str, formula: str, x: Array, y: Array) -> Case:
        exact = algebra.contracted(formula, x, y)
        result = narrowed(exact, "i32" if draw.dtype == "i8" else draw.dtype)
        stated = algebra.dot_numbers(formula)
        return computed(draw, "large", [x, y], [result], stated, variant=variant)

    if draw.dtype in ("f16", "bf16"):  # These types hold each whole number only up to 256.
        yield one(
            "",
            "ik,kj->ij",
            draw.of(draw.whole(0, 1, 137, 127)),
            draw.of(draw.whole(1, 2, 127, 149)),
        )
        return
    yield one("", "ik,kj->ij", _terms(draw, 137, 531), _terms(draw, 531, 149))
    if draw.dtype in _BOTH:
        yield one("batched", "bik,bjk->bij", _terms(draw, 3, 67, 131), _terms(draw, 3, 37, 131))
        yield one("matrix-vector", "ik,k->i", _terms(draw, 269, 263), _terms(draw, 263))
        yield one("vector-matrix", "ik,kj->ij", _terms(draw, 1, 263), _terms(draw, 263, 269))
        yield one("deep", "ki,kj->ij", _terms(draw, 4133, 5), _terms(draw, 4133, 7))


@extends("dot", "large", "f32")
def dot(draw: Draw) -> Iterator[Case]:
    x, y = _terms(draw, 67, 131), _terms(draw, 131, 69)
    yield computed(draw, "large", [x, y], [draw.of(algebra.contracted("ik,kj->ij", x, y))])


@extends("convolution", "large", *_BOTH)
def convolution(draw: Draw) -> Iterator[Case]:
    for variant, taps, stride, groups, is_channels_first in (
        ("", 3, 1, 1, False),
        ("channels-first", 3, 1, 1, True),
        ("strided", 3, 2, 1, True),
        ("pointwise", 1, 1, 1, False),
        ("depthwise", 3, 1, 35, False),
    )[: None if draw.kind == "f" else 1]:
        x = _terms(draw, 2, 19, 37, 35)
        kernel = _terms(draw, taps, taps, 35 // groups, 37 if groups == 1 else groups)
        exact, stated = algebra.convolved(x, kernel, stride, is_channels_first)
        near = Tolerance(atol=algebra.winograd_error(draw, x, kernel))
        given = algebra.channels_first(x, kernel) if is_channels_first else [x, kernel]
        yield case(draw, "large", given, [draw.of(exact)], stated, variant=variant, tolerance=near)


@extends("reduce", "large", *_BOTH)
def reduce(draw: Draw) -> Iterator[Case]:
    for variant, shape, axes in (
        ("all", _THREADED, (0, 1)),
        ("long-rows", (5, 8219), (1,)),
        ("short-rows", (4133, 7), (1,)),
        ("columns", _THREADED, (0,)),
    ):
        yield reductions.reduction_case(draw, "large", "add", _terms(draw, *shape), axes, variant)
    # Each row has its greatest element in another of the last or the first places, and below 0.
    x = -draw.whole(100, 1000, 37, 1031)
    x[range(37), range(-33, 4)] = -draw.whole(1, 99, 37)
    yield reductions.reduction_case(draw, "large", "maximum", draw.of(x), (1,))


@extends("reduce_window", "large", *_BOTH)
def reduce_window(draw: Draw) -> Iterator[Case]:
    yield reductions.pooling_case(draw, "large", "add", _terms(draw, 2, 37, 139))
    yield reductions.pooling_case(draw, "large", "maximum", draw.varied(2, 37, 139))
    yield reductions.cumulative_case(draw, "large", _terms(draw, 3, 1031))


@extends("sort", "large", *_BOTH)
def sort(draw: Draw) -> Iterator[Case]:
    yield reductions.sorting_case(draw, "large", draw.of(draw.whole(-999, 999, 2, 4133)), 1)
    yield reductions.sorting_case(draw, "large", draw.varied(67, 69), 0, "columns")


@extends("chlo.top_k", "large", *_BOTH)
def top_k(draw: Draw) -> Iterator[Case]:
    x = np.argsort(draw.whole(0, 1 << 30, 3, 4133))
    x[:, -1] = x.shape[1]
    yield reductions.top_k_case(draw, "large", draw.of(x), 37)


@extends("cholesky triangular_solve fft", "large", "f32")
def solvers(draw: Draw) -> Iterator[Case]:
    given, exact, more = algebra.posed(draw, 2048 if draw.op.endswith("fft") else 67)
    near = approximately(draw.dtype, float(abs(exact).max()))
    yield case(draw, "large", given, [exact], tolerance=near, **more)


@extends("while", "large", "f32")
def while_(draw: Draw) -> Iterator[Case]:
    yield control.swapping_case(draw, "large", 37, draw.varied(*_TILED))


@extends("transpose", "large", "f32", "i8", "f64")
def transpose(draw: Draw) -> Iterator[Case]:
    for variant, shape, order in (("", _THREADED, (1, 0)), ("rank-3", (37, 5, 67), (1, 2, 0))):
        x = draw.varied(*shape)
        yield case(
            draw, "large", [x], [x.transpose(order)], named(permutation=order), variant=variant
        )


@extends("reverse reshape slice pad concatenate broadcast_in_dim iota", "large", "f32")
def movement(draw: Draw) -> Iterator[Case]:
    x, row, fill = draw.varied(*_THREADED), draw.varied(_THREADED[1]), draw.varied()
    parts = np.split(x, [1, 3, 20, 37, 70, 99, 133, 200, 231, 268], 1)
    edges = named(edge_padding_low=[3, 1], edge_padding_high=[1, 5], interior_padding=[0, 0])
    bounds = named(start_indices=[1, 3], limit_indices=[263, 268], strides=[2, 1])
    given, result, stated = {
        "reverse": ([x], x[::-1, ::-1], named(dimensions=[0, 1])),
        "reshape": ([x], x.reshape(_THREADED[::-1]), ""),
        "slice": ([x], x[1::2, 3:268], bounds),
        "pad": ([x, fill], np.pad(x, ((3, 1), (1, 5)), constant_values=fill), edges),
        "concatenate": (parts, x, named(dimension=1)),
        "broadcast_in_dim": ([row], np.broadcast_to(row, x.shape), named(broadcast_dimensions=[1])),
        "iota": ([], draw.of(np.indices(x.shape)[1]), named(iota_dimension=1)),
    }[draw.op.partition(".")[2]]
    yield case(draw, "large", given, [result], stated)


@extends("dynamic_slice dynamic_update_slice", "large", "f32")
def dynamic_slices(draw: Draw) -> Iterator[Case]:
    x, starts, window = draw.varied(*_THREADED), np.array([5, 130], np.int32), np.s_[5:136, 130:]
    if "update" in draw.op:
        result = x.copy()
        result[window] = draw.varied(*x[window].shape)
        yield case(draw, "large", [x, result[window], *starts], [result])
    else:
        yield case(draw, "large", [x, *starts], [x[window]], named(slice_sizes=x[window].shape))


@extends("gather", "large", "f32")
def gather(draw: Draw) -> Iterator[Case]:
    yield indexing.taking_rows(draw, "large", draw.varied(*_THREADED), draw.whole(0, 262, 131))


@extends("scatter", "large", *_BOTH)
def scatter(draw: Draw) -> Iterator[Case]:
    yield indexing.adding_rows(draw, "large", _terms(draw, 67, 37), _terms(draw, 1531, 37))
