import numpy as np
import pytest

from refc.lowering.text import to_text
from tests.support import after, assert_close, exported, interpret, random_array, run


def group_norm(x):
    centred = x - x.mean((1, 2, 4), keepdims=True)
    return centred * (centred * centred).mean((1, 2, 4), keepdims=True), x.max((1, 2, 4))


@pytest.mark.parametrize(
    ("names", "shape"), [("1, 9, 8, 5, 3", (1, 9, 8, 5, 3)), ("n, h, 7, 4, 8", (2, 3, 7, 4, 8))]
)
def test_a_group_norm_sums_each_channel_first(names, shape):
    text, x = exported(group_norm, names), random_array(np.random.default_rng(0), shape)
    module, expected = after(text, "reduce-by-channel"), run(text, x, target="reference")
    assert f"{shape[3] * shape[4]}xf32>" in to_text(module)
    assert_close(interpret(module, x), expected)
    assert_close(run(text, x), expected)
