import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import refc
from tests.lowering.linalg.programs import assert_lowering_gives, program
from tests.support import assert_gives, assert_passes_keep_meaning, random_array, run


def op(name, feature):
    return f'"stablehlo.batch_norm_{name}"($) {{epsilon = 0.125 : f32, feature_index = {feature}}}'


def cases(shape, feature, dtype=np.float32):
    """With results from the textbook formula, and gradients from JAX's differentiation of it."""
    random, batch = np.random.default_rng(0), tuple(np.delete(range(len(shape)), feature))
    x, grad = (random_array(random, shape, dtype) for _ in range(2))
    scale, offset = (random_array(random, [shape[feature]], dtype) for _ in range(2))

    def training(x, scale, offset):
        mean, variance = x.mean(batch, keepdims=True), x.var(batch, keepdims=True)
        scale, offset = scale.reshape(mean.shape), offset.reshape(mean.shape)
        return (x - mean) / jnp.sqrt(variance + 0.125) * scale + offset

    wide = [array.astype(np.float32) for array in (x, scale, offset)]
    output, backwards = jax.vjp(jax.jit(training), *wide)
    statistics = wide[0].mean(batch), wide[0].var(batch)
    results = output, *statistics, *backwards(grad.astype(np.float32))
    output, mean, variance, *gradients = (np.asarray(array).astype(dtype) for array in results)
    return [
        (op("inference", feature), [x, scale, offset, mean, variance], [output]),
        (op("training", feature), [x, scale, offset], [output, mean, variance]),
        (op("grad", feature), [x, scale, mean, variance, grad], gradients),
    ]


def test_static_sizes():
    text, arguments, expected = program(cases((3, 5, 7), 1))
    assert_gives(text, arguments, expected)
    assert_passes_keep_meaning(text, *arguments)


def test_dynamic_and_empty_sizes():
    for shape in (6, 4), (2, 0):
        assert_lowering_gives(*program(cases(shape, 1), dynamic=True))


def test_narrow_floats_are_summed_in_f32():
    assert_lowering_gives(*program(cases((2000, 2), 1, ml_dtypes.bfloat16)[1:2]), tolerance=1e-2)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_dynamic_sizes_must_agree(target):
    text, arguments, _ = program(cases((6, 4), 1)[:1], dynamic=True)
    arguments[1] = arguments[1][:1]
    with pytest.raises(refc.Error, match="batch_norm_inference needs equal sizes"):
        run(text, *arguments, target=target)
