import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import lowered, run


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_and_the_sign_of_zero_count_in_scalar_code(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    numbers = [0.0, -0.0, 1.5, -2.25, tiny, -tiny, np.inf, -np.inf, np.nan, -np.nan]
    pairs = np.array(list(itertools.product(numbers, repeat=2)), dtype)

    def extrema(pairs):
        return lax.map(lambda pair: (jnp.minimum(*pair), jnp.maximum(*pair)), pairs)

    text = lowered(extrema, pairs)
    for got, wanted in zip(run(text, pairs), run(text, pairs, target="reference"), strict=True):
        np.testing.assert_array_equal(got, wanted)
        is_number = ~np.isnan(wanted)
        np.testing.assert_array_equal(np.signbit(got[is_number]), np.signbit(wanted[is_number]))


def test_a_relu_keeps_nan_and_gives_no_negative_zero():
    x = np.tile(np.float32([-0.0, 0.0, -1, 2, np.nan, -np.inf, np.inf]), 5)
    for got in run(lowered(lambda x: (jnp.maximum(x, 0), jnp.maximum(0, x)), x), x):
        np.testing.assert_array_equal(got, np.tile([0, 0, 0, 2, np.nan, 0, np.inf], 5))
        assert not np.signbit(got[~np.isnan(got)]).any()
