"""Windows as long as their axis take n log n steps."""

import math

import numpy as np
import pytest
from jax import lax

from refc.dialects import linalg
from refc.dialects.core.op import walk
from tests.support import (
    after,
    assert_close,
    assert_gives,
    assert_passes_keep_meaning,
    compiled,
    exported,
    lowered,
    op_names,
    random_array,
)


def cumulative(x, init, combine, axis, reverse=False):
    extents, padding = [1] * x.ndim, [(0, 0)] * x.ndim
    extents[axis], padding[axis] = x.shape[axis], (x.shape[axis] - 1, 0)[:: -1 if reverse else 1]
    return lax.reduce_window(x, np.array(init, x.dtype), combine, extents, [1] * x.ndim, padding)


def scans(x):
    return cumulative(x, 0, lax.add, 0), cumulative(x, 3, lax.max, 0, reverse=True)


def expected_scans(x):
    return [x.cumsum(0, x.dtype), np.maximum(np.maximum.accumulate(x[::-1])[::-1], 3)]


def steps(text):
    generics = (
        op for op in walk(after(text, "convert-to-linalg")) if isinstance(op, linalg.Generic)
    )
    return sum(math.prod(size.known for size in op.nest.sizes) for op in generics)


@pytest.mark.parametrize("size", [33, 64, 65, 600])
def test_static_scans(size):
    x = random_array(np.random.default_rng(size), (size, 3), np.int32)
    text = lowered(scans, x)
    assert steps(text) <= 2 * x.size * 10 * math.ceil(math.log(size, 8))
    assert_passes_keep_meaning(text, x)
    if size == 65:
        assert_gives(text, [x], expected_scans(x))


def test_dynamic_scans():
    text = exported(scans, "n + 1, 3")
    assert op_names(after(text, "convert-to-linalg")).count("scf.while") == 2
    main, random = compiled(text), np.random.default_rng(0)
    for size in (2, 8, 9, 513, 200_000):
        x = random_array(random, (size, 3), np.int32).astype(np.float32)
        assert_close(list(main(x)), expected_scans(x), tolerance=0)


def test_an_initial_value_that_counts_is_not_repeated():
    x = np.arange(40, dtype=np.int32)
    text = lowered(lambda x: cumulative(x, 5, lax.add, 0), x)
    assert_gives(text, [x], [x.cumsum(dtype=np.int32) + 5 * (40 - x)])
