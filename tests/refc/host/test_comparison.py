import numpy as np
import pytest

from refc.elements import DTYPES, bits_of, kind_of
from refc.host import comparison

SMALL_FLOATS = [
    name for name, dtype in DTYPES.items() if kind_of(dtype) == "f" and dtype.itemsize < 4
]


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_ulps_count_the_floats_between(name):
    dtype = DTYPES[name]
    every = np.arange(2 ** bits_of(dtype)).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        wide = every.astype(np.float64)
    ordered = np.unique(wide[np.isfinite(wide)]).astype(dtype)
    assert comparison.within_ulps(ordered[3:], ordered[:-3], 3, 3).all()


def test_ulps_at_the_ends():
    largest = np.finfo(np.float64).max
    actual = np.array([0.0, np.nan, np.inf, largest, np.nan, np.inf, largest])
    expected = np.array([-0.0, -np.nan, np.inf, np.inf, 1, -np.inf, -largest])
    assert comparison.within_ulps(actual, expected, 0, 2**62).tolist() == [True] * 3 + [False] * 4


def test_equal_compares_numbers_and_identical_compares_bits():
    actual, expected = np.float32([0.0, np.nan, 1]), np.float32([-0.0, np.nan, np.nan])
    assert comparison.equal(actual, expected).tolist() == [True, True, False]
    assert comparison.identical(actual, expected).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("name", "actual", "expected", "agrees"),
    [
        ("f32", [100, 0.009], [100, 0], True),
        ("f32", [100, 0.011], [100, 0], False),
        ("f32", [np.inf, 1.1], [np.inf, 1], False),
        ("f32", [1, np.nan], [1, 1], False),
        ("f32", [3e38], [np.inf], False),
        ("f32", [1e-30], [0], False),
        ("f64", [1 + 1e-13], [1], True),
        ("f64", [1 + 1e-11], [1], False),
        ("complex<f32>", [100 + 0.009j], [100], True),
        ("complex<f32>", [100 + 0.011j], [100], False),
        ("bf16", [129], [128], True),
        ("f8E4M3FN", [1.125], [1], False),
        ("i32", [10**9 + 1], [10**9], False),
    ],
)
def test_the_tolerance_rule(name, actual, expected, agrees):
    arrays = (np.array(side).astype(DTYPES[name]) for side in (actual, expected))
    assert comparison.within_tolerance_rule(*arrays).all() == agrees
