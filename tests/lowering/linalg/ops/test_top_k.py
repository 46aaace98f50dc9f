import re

import numpy as np
import pytest
from jax import lax

from tests.support import (
    after,
    assert_gives,
    assert_matches_xla,
    lowered,
    on_xla,
    op_names,
    random_array,
)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint64])
def test_few_of_many_need_no_sort_and_keep_ties_in_order(dtype):
    def function(x):
        return lax.top_k(x, 7), lax.top_k(x[0], 1)

    x = random_array(np.random.default_rng(0), (4, 131), np.uint8).astype(dtype)
    limits = (np.finfo if dtype is np.float32 else np.iinfo)(dtype)
    x[1], x[2], x[3, ::50] = limits.min, limits.max, limits.max
    assert_matches_xla(function, x, tolerance=0)
    searching = re.sub(r"k = \d+\)", r"\g<0> {refc.searches = true}", lowered(function, x))
    assert "iree_linalg_ext.sort" not in op_names(after(searching, "convert-to-linalg"))
    assert_gives(searching, [x], on_xla(function, x), tolerance=0)
