"""Vectors divide integers, and convert floats to them, exactly as the interpreter does."""

import numpy as np
import pytest
from jax import lax

from tests.support import assert_targets_agree, lowered

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division(dtype):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    edges = np.array([0, 1, 2, 3, -1, -2, limits.min, limits.max, limits.max - 1]).astype(dtype)
    any_size = random.integers(limits.min, limits.max, 200) >> random.integers(0, limits.bits, 200)
    x, y = np.meshgrid(*[np.concatenate([edges, any_size.astype(dtype)])] * 2)
    x = np.stack([x, x // y * y, x // y * y - 1])
    y = np.stack([y] * 3)
    assert_targets_agree(lowered(lambda x, y: (lax.div(x, y), lax.rem(x, y)), x, y), x, y)


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_conversion_saturates(source):
    powers = np.array([0, 0.5, np.inf, np.nan, *2.0 ** np.arange(66)], source)
    x = np.concatenate([powers, np.nextafter(powers, 0), powers - 0.5, powers + 1])
    x, targets = np.concatenate([x, -x]), [*INTEGERS, np.int64, np.uint64]
    assert_targets_agree(lowered(lambda x: [x.astype(type) for type in targets], x), x)
