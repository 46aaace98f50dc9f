"""A top-k, a short sort and an argmax break ties as the interpreter does, at any length."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from refc.dialects import linalg
from refc.dialects.core.op import walk
from tests.codegen.schedules.cpu.test_radix import keys
from tests.support import (
    after,
    assert_close,
    assert_targets_agree,
    compiled,
    exported,
    lowered,
    run,
)


@pytest.mark.parametrize(
    ("k", "length", "dtype"),
    [
        (1, 1000, np.float32),
        (7, 7, np.int8),
        (17, 531, np.float64),
        (40, 100, np.float16),
        (300, 3001, np.uint32),
        (200, 900, np.int64),
    ],
)
def test_top_k(k, length, dtype):
    x = keys(dtype, 3, length)
    x[1], x[2] = np.sort(x[1]), x[2, 0]
    assert_targets_agree(lowered(lambda x: lax.top_k(x, k), x), x, tolerance=0)


@pytest.mark.parametrize("length", [2, 13, 33])
def test_short_columns_with_two_keys(length):
    arguments = keys(np.int8, length, 9) % 2, keys(np.float32, length, 9), keys(np.int32, length, 9)
    text = lowered(lambda *xs: lax.sort(xs, 0, num_keys=2), *arguments)
    assert_targets_agree(text, *arguments, tolerance=0)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint32])
def test_a_dynamic_length(dtype):
    def function(x):
        return x.argmax(), x.argmin(), lax.top_k(jnp.pad(x, 2), 3)

    text = exported(function, "n", dtype=dtype)
    native = compiled(text)
    for x in (
        keys(dtype, 1),
        keys(dtype, 65),
        np.nan_to_num(keys(dtype, 999)),
        np.zeros(70, dtype),
    ):
        assert_close(native.results(x), run(text, x, target="reference"), 0)


@pytest.mark.parametrize(
    ("function", "needed"),
    [
        (lambda x: jnp.argsort(x)[:, 2:5], 5),
        (lambda x: jnp.sort(x)[:, 40] - jnp.sort(x)[:, 10], 41),
        (lambda x: jnp.sort(x)[:2], 0),
        (lambda x: ((y := jnp.sort(x))[:, 0], y), 0),
        (lambda x: jnp.sort(x)[0, (x[0, 0] > 0) * 80], 0),
    ],
)
def test_only_what_is_read_is_sorted(function, needed):
    text = lowered(function, x := keys(np.float32, 4, 99))
    sorts = [op for op in walk(after(text, "limit-sorts")) if isinstance(op, linalg.Sort)]
    assert max(op.needed for op in sorts) == needed
    assert_targets_agree(text, x, tolerance=0)
