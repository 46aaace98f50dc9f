"""Long rows with integer keys get a radix sort, which gives what the merge sort gives."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import assert_close, compiled, exported, lowered, run


def keys(dtype, *shape):
    """Any bits, with many repeats."""
    random = np.random.default_rng(0)
    values = np.frombuffer(random.bytes(60 * np.dtype(dtype).itemsize), dtype).copy()
    if values.dtype.kind == "f":
        values[:5] = 0.0, -0.0, np.nan, np.inf, -np.inf
    return random.choice(values, shape)


def assert_sorts_by_digits(folder, text, *arguments):
    results = compiled(text, "cpu", f"--dump-kernels={folder}").results(*arguments)
    assert_close(results, run(text, *arguments, target="reference"), 0)
    assert all("counts" in path.read_text() for path in folder.glob("sort*"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8, np.uint32])
def test_each_type_of_key(dtype, tmp_path):
    x = keys(dtype, 2100, 2)
    assert_sorts_by_digits(tmp_path, lowered(lambda x: jnp.argsort(x, 0), x), x)


def test_several_keys_and_a_payload(tmp_path):
    arguments = keys(np.int16, 3, 301) % 3, keys(np.int64, 3, 301), np.arange(903.0).reshape(3, -1)
    text = lowered(lambda *xs: lax.sort(xs, num_keys=2), *arguments)
    assert_sorts_by_digits(tmp_path, text, *arguments)


def test_a_descending_sort_is_stable(tmp_path):
    arguments = keys(np.int32, 200), np.arange(200)
    text = lowered(lambda *xs: lax.sort(xs), *arguments)
    assert "LT," in text
    assert_sorts_by_digits(tmp_path, text.replace("LT,", "GT,"), *arguments)


def test_a_dynamic_length_chooses_its_sort_when_it_runs():
    native = compiled(exported(jnp.sort, "n"))
    for length in (1, 47, 48, 1000):
        np.testing.assert_array_equal(native(x := keys(np.float32, length)), np.sort(x))
