"""Every value of every narrow float, and every place at which rounding to one changes."""

import numpy as np
import pytest

from refc.elements import DTYPES, bits_of, kind_of, raw, rounded
from tests.support import run

NARROW = [name for name, dtype in DTYPES.items() if kind_of(dtype) == "f" and dtype.itemsize < 4]
TARGETS = ("reference", "cpu")


def every_value(dtype):
    return np.arange(2 ** bits_of(dtype), dtype=f"u{dtype.itemsize}").view(dtype)


def converted(x, source, result, target):
    source, result = (f"tensor<{x.size}x{name}>" for name in (source, result))
    text = f"""func.func @main(%x: {source}) -> {result} {{
      %y = stablehlo.convert %x : ({source}) -> {result}
      return %y : {result}
    }}"""
    return run(text, x, target=target)[0]


def assert_same_floats(result, expected):
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected.astype(np.float32))
        np.testing.assert_array_equal(np.isnan(result.astype(np.float32)), is_nan)
    np.testing.assert_array_equal(raw(result)[~is_nan], raw(expected)[~is_nan])


def neighbours(dtype):
    """Each finite positive value that has a greater one, and that one."""
    with np.errstate(invalid="ignore"):
        values = every_value(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values) & (values > 0)])
    return values[:-1], values[1:]


@pytest.mark.parametrize("name", NARROW)
def test_every_value_widens_exactly(name):
    x = every_value(DTYPES[name])
    for target in TARGETS:
        assert_same_floats(converted(x, name, "f32", target), x.astype(np.float32))


@pytest.mark.parametrize("name", NARROW)
def test_f64_rounds_once(name):
    dtype = DTYPES[name]
    low, high = neighbours(dtype)
    ties = (low + high) / 2
    # ml_dtypes is the oracle for what f32 holds; beside a tie, the nearer neighbour is.
    edges = [0, low[0] / 2, low[0] * 0.75, 1e-45, 3e38, np.inf]
    last_tie = high[-1] + (high[-1] - low[-1]) / 2
    plain = np.array([*low, *ties, *edges, high[-1], last_tie], np.float32)
    x = np.concatenate([plain, ties * (1 - 2.0**-40), ties * (1 + 2.0**-40), [1e300]])
    with np.errstate(over="ignore"):
        nearest = np.concatenate([plain, low, high, [np.inf]]).astype(np.float32)
        expected = np.concatenate([nearest, -nearest]).astype(dtype)
    nan = np.array([0 if bits_of(dtype) < 8 else np.nan], dtype)
    for target in TARGETS:
        result = converted(np.concatenate([x, -x, [np.nan]]), "f64", name, target)
        assert_same_floats(result, np.concatenate([expected, nan]))


@pytest.mark.parametrize("source", ["i32", "ui32", "i64", "ui64"])
def test_long_integers_round_once(source):
    dtype, bf16 = DTYPES[source], DTYPES["bf16"]
    signs = (1, -1) if dtype.kind == "i" else (1,)
    cases = [
        (sign * ((257 << shift) + nudge), sign * (nearest << shift))
        for shift in range(1, 8 * dtype.itemsize - 9)
        for nudge, nearest in ((-1, 256), (0, 256), (1, 258))
        for sign in signs
    ]
    x = np.array([value for value, _ in cases], dtype)
    expected = np.array([float(nearest) for _, nearest in cases]).astype(bf16)
    assert_same_floats(rounded(x, bf16), expected)
    assert_same_floats(converted(x, source, "bf16", "cpu"), expected)


@pytest.mark.parametrize("name", ["f4E2M1FN", "f8E4M3FNUZ", "f8E8M0FNU"])
def test_arithmetic_on_every_pair(name):
    values = every_value(DTYPES[name])
    x, y = (grid.reshape(-1) for grid in np.meshgrid(values, values))
    type = f"tensor<{x.size}x{name}>"
    text = f"""func.func @main(%x: {type}, %y: {type}) -> {type} {{
      %product = stablehlo.multiply %x, %y : {type}
      %sum = stablehlo.add %product, %y : {type}
      return %sum : {type}
    }}"""
    with np.errstate(all="ignore"):
        wide_x, wide_y = x.astype(np.float32), y.astype(np.float32)
        expected = ((wide_x * wide_y).astype(x.dtype).astype(np.float32) + wide_y).astype(x.dtype)
    [reference], [cpu] = (run(text, x, y, target=target) for target in TARGETS)
    assert_same_floats(cpu, reference)
    if name != "f8E8M0FNU":  # whose products pass the range of f32
        assert_same_floats(reference, expected)


def test_a_maximum_needs_no_infinity():
    type = "tensor<f8E4M3FN>"
    text = f"""func.func @main(%x: tensor<40xf8E4M3FN>, %start: {type}) -> {type} {{
      %y = stablehlo.reduce(%x init: %start) applies stablehlo.maximum across dimensions = [0]
        : (tensor<40xf8E4M3FN>, {type}) -> {type}
      return %y : {type}
    }}"""
    x = np.arange(-42, -2).astype(DTYPES["f8E4M3FN"])
    for target in TARGETS:
        assert float(run(text, x, np.asarray(x[0]), target=target)[0]) == -3
