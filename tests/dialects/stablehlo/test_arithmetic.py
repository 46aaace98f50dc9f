import numpy as np
import pytest

import refc
from refc.dialects.core.op import DEFINED
from refc.elements import DTYPES, kind_of
from refc.lowering.text import parse
from tests.elementwise import (
    assert_same,
    complex_array,
    corner_operands,
    corners,
    full_name,
    pairs,
    run_each,
)
from tests.support import assert_parses_back, assert_passes_keep_meaning, run

TARGETS = ("reference", "cpu")
EXACT = [
    *("add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum", "negate", "abs"),
    *("sign", "and", "or", "xor", "not", "popcnt", "count_leading_zeros", "shift_left"),
    *("shift_right_logical", "shift_right_arithmetic", "floor", "ceil", "round_nearest_even"),
    *("round_nearest_afz", "sqrt", "chlo.mulhi", "chlo.next_after", "chlo.square", "chlo.conj"),
]


def takes(name, dtype):
    return kind_of(dtype) in DEFINED[full_name(name)].kinds


@pytest.mark.parametrize("element", DTYPES)
def test_exact_ops_agree_on_corners(element):
    dtype = DTYPES[element]
    names = [name for name in EXACT if takes(name, dtype)]
    if kind_of(dtype) == "c":
        names = [name for name in names if name not in ("remainder", "abs")]
    names += ["power"] * (kind_of(dtype) in "iu")
    cases = {name: corner_operands(name, dtype) for name in names}
    # `reference` divides complex numbers in a wider type, so only the formulas agree to the bit.
    targets = ("formulas", "cpu") if kind_of(dtype) == "c" else TARGETS
    expected, results = (run_each(cases, target) for target in targets)
    for name in cases:
        assert_same(results[name], expected[name], name)


@pytest.mark.parametrize("target", TARGETS)
def test_integer_corners_are_as_specified(target):
    least = -(2**31)
    table = {
        "divide": [(7, 0, -1), (least, -1, least), (-7, 2, -3)],
        "remainder": [(7, 0, 7), (least, -1, 0), (-7, 2, -1)],
        "shift_left": [(1, 32, 0), (1, -1, 0)],
        "shift_right_logical": [(-1, 32, 0), (-1, 31, 1)],
        "shift_right_arithmetic": [(-5, 32, -1), (5, -1, 0)],
        "power": [(2, -1, 0), (-1, -3, -1), (1, -3, 1), (2, 31, least), (0, 0, 1)],
        "abs": [(least, 0, least)],
    }
    columns = {name: np.array(rows, np.int32).T for name, rows in table.items()}
    results = run_each({name: rows[:2] for name, rows in columns.items()}, target)
    for name, rows in columns.items():
        assert_same(results[name], rows[2], name)


def test_nan_wins_and_negative_zero_is_less():
    x, y = np.array([[np.nan, 1, 0.0, -0.0], [1, np.nan, -0.0, 0.0]])
    results = run_each({"maximum": [x, y], "minimum": [x, y]}, "reference")
    assert_same(results["maximum"], np.array([np.nan, np.nan, 0.0, 0.0]))
    assert_same(results["minimum"], np.array([np.nan, np.nan, -0.0, -0.0]))


def test_complex_numbers_are_made_split_and_ordered():
    text = """
    !r = tensor<9xf32>
    !c = tensor<9xcomplex<f32>>
    func.func @main(%x: !r, %y: !r) -> (!r, tensor<9xi1>, !c) {
      %z = stablehlo.complex %x, %y : !c
      %re = stablehlo.real %z : (!c) -> !r
      %im = stablehlo.imag %z : (!c) -> !r
      %w = stablehlo.complex %im, %re : (!r, !r) -> !c
      %size = stablehlo.abs %w : (!c) -> !r
      %low = stablehlo.constant dense<(0.0, 1.0)> : tensor<complex<f32>>
      %below = stablehlo.compare LE, %z, %w, FLOAT : (!c, !c) -> tensor<9xi1>
      %held = stablehlo.clamp %low, %z, %w : (tensor<complex<f32>>, !c, !c) -> !c
      return %size, %below, %held : !r, tensor<9xi1>, !c
    }"""
    x, y = pairs(np.array([-2e38, 0, 3], np.float32))
    z, w = complex_array(x, y), complex_array(y, x)
    expected = [np.hypot(x, y), z <= w, np.minimum(np.maximum(z, np.complex64(1j)), w)]
    for target in TARGETS:
        for result, wanted in zip(run(text, x, y, target=target), expected, strict=True):
            assert_same(result, wanted)
    assert_passes_keep_meaning(text, x, y)


def unary(op, element="f32", attributes="", result=None):
    type, result = f"tensor<?x{element}>", f"tensor<?x{result or element}>"
    return f"""func.func @main(%x: {type}) -> {result} {{
      %y = {op} %x {attributes} : ({type}) -> {result}
      return %y : {result} }}"""


@pytest.mark.parametrize("element", ["f8E4M3FN", "f8E5M2", "f4E2M1FN", "f8E8M0FNU", "f16"])
def test_predicates_on_floats_that_may_lack_infinities(element):
    x = corners(DTYPES[element])
    oracles = {
        "stablehlo.is_finite": np.isfinite,
        "chlo.is_inf": np.isinf,
        "chlo.is_pos_inf": np.isposinf,
        "chlo.is_neg_inf": np.isneginf,
    }
    for op, oracle in oracles.items():
        [result] = run(unary(op, element, result="i1"), x, target="reference")
        assert_same(result, oracle(x.astype(np.float32)), op)


def accuracy(mode, tolerances=""):
    mode = f"mode = #stablehlo.result_accuracy_mode<{mode}>"
    return f"{{result_accuracy = #stablehlo.result_accuracy<{tolerances}{mode}>}}"


def test_the_highest_accuracy_rounds_once():
    x = np.random.default_rng(0).standard_normal(1000, np.float32)
    text = unary("stablehlo.tanh", attributes=accuracy("HIGHEST"))
    assert_same(run(text, x)[0], np.tanh(x.astype(np.float64)).astype(np.float32))
    assert_parses_back(parse(unary("stablehlo.log", "f32", accuracy("TOLERANCE", "rtol = 0.1, "))))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (unary("stablehlo.log", "f32", accuracy("HIGHEST", "ulps = 1, ")), "has no tolerances"),
        (unary("stablehlo.log", "f32", accuracy("TOLERANCE", "atol = -1.0, ")), "negative"),
        (unary("stablehlo.log", "f64", accuracy("TOLERANCE", "ulps = 1, ")), "below 4 ULP"),
        (unary("stablehlo.floor", "complex<f32>"), "it takes floats"),
        (unary("stablehlo.abs", "complex<f32>"), r"\(C2\) it gives f32"),
        (unary("stablehlo.negate", result="f64"), r"\(C1\)"),
        (unary("chlo.bessel_i1e", "complex<f32>"), "no defined meaning"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_op_and_the_place(text, complaint):
    with pytest.raises(refc.Error, match=rf"<string>:2:\d+: \w+\.\w+ .*{complaint}"):
        refc.compile_str(text)
