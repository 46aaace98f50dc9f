import numpy as np
import pytest

import refc
from tests.support import assert_gives, lowered


@pytest.mark.parametrize("count", [1024, 2500])
@pytest.mark.parametrize("kind", ["add", "set"])
def test_updates_keep_their_order_and_skip_what_is_out_of_range(kind, count):
    def function(x, rows, columns, updates):
        return getattr(x.at[rows, columns % 7], kind)(updates, mode="drop")

    random = np.random.default_rng(count)
    rows, columns, updates = random.integers(-12, 12, (3, count), np.int32)
    x = random.integers(-9, 9, (9, 7), np.int32)
    expected = x.copy()
    for row, column, update in zip(rows, columns % 7, updates, strict=True):
        if -9 <= row < 9:
            expected[row, column] = update + expected[row, column] * (kind == "add")
    text = lowered(function, x, rows, columns, updates)
    assert b"%targets" in refc.compile_str(text, extra_args=["--compile-to=kernel"])
    assert_gives(text, [x, rows, columns, updates], [expected], tolerance=0)
