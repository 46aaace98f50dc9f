from functools import partial

import numpy as np

import refc
from examples import train_digits as example


def test_two_ranks_train_as_one_does_and_keep_equal_states():
    random = np.random.default_rng(0)
    data = random.random((100, 4, 4), np.float32), random.integers(0, 10, 100, np.int32)
    one, two = (
        refc.load(
            refc.compile_str(example.program(example.perceptron, data, data, step), ["reference"])
        )
        for step in (example.train_step, partial(example.parallel_step, 2))
    )
    np.testing.assert_allclose(example.train(two, data, 5), example.train(one, data, 5), rtol=1e-4)
    first, second = refc.on_each_rank(two, lambda rank, own: refc.state_of(own).snapshot())
    assert first["step"] == 5
    np.testing.assert_equal(first, second)
