"""Each op's lowering against its NumPy meaning, and that against values worked out by hand."""

import numpy as np
import pytest

import refc
from refc.dialects import linalg
from refc.dialects.core.discovery import all_ops
from refc.dialects.core.op import walk
from refc.elements import DTYPES
from refc.lowering.text import parse
from tests.dialects.tosa.programs import CASES, Case, draw, fixed
from tests.support import after, assert_close, assert_parses_back, interpret


def both_ways(text):
    return parse(text), after(text, "allocate")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_the_lowering_keeps_the_meaning(case):
    module = parse(case.text())
    assert_parses_back(module)
    expected = interpret(module, *case.arguments)
    tolerance = 1e-5 if expected[0].itemsize == 4 else 1e-2
    for dynamic in (0, 1 if "fft" in case.op else 5):
        results = interpret(after(case.text(dynamic), "allocate"), *case.arguments)
        assert_close(results, expected, tolerance)


def test_every_op_has_a_case():
    names = {
        op.name.removeprefix("tosa.") for op in all_ops().values() if op.name.startswith("tosa.")
    }
    elsewhere = {"const", "const_shape", "cond_if", "while_loop", "yield", "fully_connected"}
    elsewhere |= {"variable", "variable_read", "variable_write", "dim"}
    elsewhere |= {name for name in names if name.endswith("_shape")}
    assert names - {case.op for case in CASES} == elsewhere


def test_products_are_contractions():
    for case in CASES:
        if case.op in ("matmul", "conv2d", "conv3d", "transpose_conv2d"):
            ops = walk(after(case.text(), "fuse-elementwise"))
            assert any(isinstance(op, linalg.Generic) and op.nest.factors() for op in ops), case.op


def _rescale(mode):
    operands = [np.int32([5, 6, -5, -6, 999]), fixed("i32", 2**30), fixed("i8", 32)]
    attributes = f"scale32 = true, rounding_mode = {mode}"
    return Case("rescale", [*operands, fixed("i32", 0), fixed("i8", 1)], "5xi8", attributes)


_ROW = np.int8([1, 2, -1, -2]).reshape(1, 1, 4, 1)
_PAIRS = "kernel = [1, 2], stride = [1, 2], pad = [0, 0, 0, 0]"
_DOUBLING = [_ROW, [1, 1, 2, 1], [0, 0], [0, 0]]
_F8, _I4 = np.array([-1, 3, 2], DTYPES["f8E4M3FN"]), np.array([3, 0, 1], DTYPES["i4"])
KNOWN = [
    (_rescale("SINGLE_ROUND"), [2, 3, 0, 0, 127]),
    (_rescale("DOUBLE_ROUND"), [3, 3, 0, -1, 127]),
    (Case("mul", [np.int32([3, -3, 2**30]), np.int32([1, 1, 3]), fixed("i8", 1)], "3xi32"),
     [2, -1, 3 * 2**29]),
    (Case("cast", [np.float32([0.5, 1.5, -2.5, 1e9])], "4xi8"), [0, 2, -2, 127]),
    (Case("negate", [np.int8([-128, 3]), fixed("i8", 1), fixed("i8", 2)], "2xi8"), [127, 0]),
    (Case("intdiv", [np.int32([-7, 7, -8]), np.int32([2, -2, 2])], "3xi32"), [-3, -3, -4]),
    (Case("avg_pool2d", [_ROW, fixed("i8", 0), fixed("i8", 0)], "1x1x2x1xi8", _PAIRS), [2, -2]),
    (Case("resize", _DOUBLING, "1x1x7x1xi32", "mode = BILINEAR"), [2, 3, 4, 1, -2, -3, -4]),
    (Case("resize", _DOUBLING, "1x1x7x1xi8", "mode = NEAREST_NEIGHBOR"), [1, 2, 2, -1, -1, -2, -2]),
    (Case("argmax", [np.float32([np.nan, -np.inf])], "i32", "axis = 0, nan_mode = IGNORE"), [1]),
    (Case("reduce_max", [_F8], "1xf8E4M3FN", "axis = 0"), [3]),
    (Case("reduce_min", [_I4], "1xi4", "axis = 0"), [0]),
    (Case("clamp", [_F8], "3xf8E4M3FN", "min_val = 0.0 : f32, max_val = 1.0e9 : f32"), [0, 3, 2]),
    (Case("gather", [_ROW[0], _I4[None]], "1x3x1xi8"), [-2, 1, 2]),
    (Case("slice", [np.arange(200), np.int8([126]), np.int8([2])], "2xi64"), [126, 127]),
    (Case("slice", [np.arange(4), np.uint64([1]), np.uint64([2])], "2xi64"), [1, 2]),
]  # fmt: skip


@pytest.mark.parametrize(("case", "expected"), KNOWN, ids=[case.op for case, _ in KNOWN])
def test_known_values(case, expected):
    for module in both_ways(case.text()):
        assert interpret(module, *case.arguments)[0].ravel().tolist() == expected


def test_a_dynamic_size_of_1_is_stretched():
    x, y = draw("f32", 1, 3), draw("f32", 4, 1)
    for module in both_ways(Case("add", [x, y], "4x3xf32").text(dynamic=2)):
        assert_close(interpret(module, x, y), [x + y])


_X = draw("f32", 1, 4, 3)
_ZEROS = [fixed("f32", 0)] * 2
BROKEN = [  # the verifier finds these, or with dynamic sizes the run does
    Case("add", [_X, draw("f32", 1, 2, 3)], "1x4x3xf32"),
    Case("matmul", [_X, _X, *_ZEROS], "1x4x3xf32"),
    Case("reshape", [_X, [5, -1]], "5x2xf32"),
    Case("slice", [_X, [0, 2, 0], [1, 3, 3]], "1x3x3xf32"),
    Case("concat", [_X, draw("f32", 1, 2, 2)], "1x6x3xf32", "axis = 1"),
    Case("table", [draw("i8", 3), draw("i8", 255)], "3xi8"),
]


@pytest.mark.parametrize("case", BROKEN, ids=lambda case: case.op)
def test_sizes_that_do_not_fit(case):
    with pytest.raises(refc.CompileError, match=f"tosa.{case.op} breaks a constraint"):
        parse(case.text())
    for module in both_ways(case.text(dynamic=3)):
        with pytest.raises(refc.Error, match=f"tosa.{case.op}"):
            interpret(module, *case.arguments)


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_is_an_error(index):
    gather = Case("gather", [_X, np.int32([[index]])], "1x1x3xf32")
    scatter = Case("scatter", [*gather.operands, _X[:, :1]], "1x4x3xf32")
    for case in (gather, scatter):
        for module in both_ways(case.text()):
            with pytest.raises(refc.Error, match="has an index that is not from 0 to below 4"):
                interpret(module, *case.arguments)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("exp", [draw("i32", 2)], "2xi32"), "it takes floats, not i32"),
        (Case("add", [_X, _X], "1x4x2xf32"), r"the result has the shape \[1, 4, 3\]"),
        (Case("mul", [_X, _X, fixed("i8", 1)], "1x4x3xf32"), "'shift' is 0 except for i32"),
        (Case("negate", [_X, fixed("f32", 1), _ZEROS[0]], "1x4x3xf32"), "is 0 for floats"),
        (Case("reverse", [_X], "1x4x3xf32", "axis = 3"), "the axis is from 0 to below 3"),
        (Case("maximum", [_X, _X], "1x4x3xf32", "nan_mode = NO"), "PROPAGATE or IGNORE"),
        (Case("tile", [_X], "1x4x3xf32"), "tosa.tile needs 'multiples'"),
        (Case("clz", [np.zeros(2, DTYPES["i4"])], "2xi4"), "at least 8 bits"),
        (Case("argmax", [np.uint64([1])], "i32", "axis = 0"), "TOSA has no ui64"),
        (Case("custom", [_X], "1x4x3xf32"), "unsupported op tosa.custom"),
    ],
)
def test_messages(case, message):
    with pytest.raises(refc.CompileError, match=message):
        parse(case.text())
