import numpy as np
import pytest
from jax import lax

import refc
from refc.elements import DTYPES, bits_of
from tests.support import assert_gives, assert_matches_xla, assert_passes_keep_meaning, lowered, run


def bitcast(source, result):
    return f"""func.func @main(%x: tensor<{source}>) -> tensor<{result}> {{
      %y = stablehlo.bitcast_convert %x : (tensor<{source}>) -> tensor<{result}>
      return %y : tensor<{result}>
    }}"""


def spelled(array):
    """All the bits as one integer, the first element's lowest."""
    width, elements = bits_of(array.dtype), array.reshape(-1)
    return sum(int.from_bytes(x.tobytes(), "little") << n * width for n, x in enumerate(elements))


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ("f64", "f16"),
        ("complex<f64>", "complex<f32>"),
        ("i16", "i1"),
        ("f32", "i4"),
        ("f6E2M3FN", "ui2"),
        ("f4E2M1FN", "i1"),
    ],
)
def test_bitcasts_put_the_lowest_bits_first(wide, narrow):
    dtype, count = DTYPES[wide], bits_of(DTYPES[wide]) // bits_of(DTYPES[narrow])
    random = np.random.default_rng(0)
    x = random.integers(2 ** min(bits_of(dtype), 8), size=3 * dtype.itemsize, dtype="u1").view(
        dtype
    )
    whole, pieces = f"?x{wide}", f"?x{count}x{narrow}"
    for target in ("reference", "cpu"):
        [y] = run(bitcast(whole, pieces), x, target=target)
        assert (y.shape, y.dtype, spelled(y)) == ((3, count), DTYPES[narrow], spelled(x))
        assert run(bitcast(pieces, whole), y, target=target)[0].tobytes() == x.tobytes()


def test_bitcasts_keep_their_meaning():
    def function(x):
        pieces = lax.bitcast_convert_type(x * 3, np.uint8)
        return lax.bitcast_convert_type(pieces[:, ::-1], np.int32)

    x = np.arange(5, dtype=np.float32)
    assert_matches_xla(function, x)
    assert_passes_keep_meaning(lowered(function, x), x)


@pytest.mark.parametrize(
    ("source", "result", "constraint"),
    [
        ("2xf32", "2xi16", "C1"),
        ("2xf32", "2x4xi16", "C1"),
        ("2xi8", "2xf6E2M3FN", "C1"),
        ("2xf64", "2xcomplex<f32>", "C2"),
    ],
)
def test_bitcasts_that_do_not_fit_are_refused(source, result, constraint):
    with pytest.raises(refc.Error, match=constraint):
        run(bitcast(source, result), target="reference")


def test_without_a_mantissa_nan_is_infinity():
    x = np.array([np.nan, 2.9, -3.1], np.float32)
    text = lowered(lambda x: lax.reduce_precision(x, 5, 0), x)
    assert_gives(text, [x], [np.array([np.inf, 2, -4], np.float32)], 0)


@pytest.mark.parametrize("name", ["f16", "bf16", "f32", "f64"])
def test_reduce_precision_agrees_with_xla(name):
    def function(x):
        formats = [(5, 10), (8, 7), (1, 1), (4, 3), (3, 60), (20, 2)]
        return lax.concatenate([lax.reduce_precision(x, *format) for format in formats], 0)

    random = np.random.default_rng(0)
    spread = random.integers(-(2**12), 2**12, 500) * 2.0 ** random.integers(-26, 4, 500)
    x = np.array([*spread, np.nan, np.inf, -0.0, 65504, 65519], np.float32).astype(DTYPES[name])
    assert_matches_xla(function, x, tolerance=0)
    assert_passes_keep_meaning(lowered(function, x), x, tolerance=0)
