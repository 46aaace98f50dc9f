from functools import partial

import jax
import numpy as np
import pytest

import refc
from examples import train_digits as example


@pytest.fixture(scope="module")
def digits():
    return example.bundled_digits()


@pytest.fixture(scope="module")
def artifact(digits):
    return refc.compile_str(example.program(example.perceptron, *digits))


def losses_on_xla(model, training, steps):
    state, step = example.initial_state(model, 8), jax.jit(partial(example.train_step, model))
    with jax.enable_x64():
        for number in range(steps):
            state, loss = step(state, *example.batch(training, number))
            yield loss


def test_the_perceptron_follows_jax_and_learns(artifact, digits):
    (training, held_out), module = digits, refc.load(artifact)
    losses = example.train(module, training, 500)
    expected = list(losses_on_xla(example.perceptron, training, 100))
    np.testing.assert_allclose(losses[:100], expected, rtol=1e-3)
    assert example.accuracy(module, held_out) >= 0.95


def test_a_run_resumes_bit_for_bit(artifact, digits, tmp_path):
    whole, resumed = refc.load(artifact), refc.load(artifact)
    example.train(whole, digits[0], 30)
    refc.state_of(whole).save(tmp_path / "state")
    refc.state_of(resumed).restore(tmp_path / "state")
    assert example.train(resumed, digits[0], 30) == example.train(whole, digits[0], 30)
    for name, array in refc.state_of(whole).items():
        assert refc.state_of(resumed)[name].tobytes() == array.tobytes()
    step = refc.state_of(resumed)["step"]
    assert (step, step.dtype) == (60, np.int64)


def test_the_cnn_follows_jax(digits):
    module = refc.load(refc.compile_str(example.program(example.cnn, *digits), ["reference"]))
    expected = list(losses_on_xla(example.cnn, digits[0], 3))
    np.testing.assert_allclose(example.train(module, digits[0], 3), expected, rtol=1e-3)
