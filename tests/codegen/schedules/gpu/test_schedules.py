"""Each kind of GPU schedule, at awkward sizes, gives what the reference gives."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.gpus import GPU_TARGETS, compiled_for
from tests.support import assert_close, compiled, exported, lowered, random_array, run


def maps(x, y):
    return jnp.tanh(x) * y[0] + x[::-1], y.T + 1, lax.dynamic_update_slice(y, x[:2, :4], (3, 4))


def reductions(x, long):
    return x.sum(1), x.max(0), (x > 0).any(1), jnp.argmax(x, 1), long.sum(), long.sum(0)


def rows(x, wide):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True)), jax.nn.softmax(wide)


def matmuls(x, y, xt, yt):
    return jax.nn.relu(x @ y + y[0]), xt.T @ yt.T, (x @ yt.T).T, x[0] @ y, yt @ x[0]


def convolutions(x, w):
    channels_last = ("NHWC", "HWIO", "NHWC")
    first = lax.conv_general_dilated(x, w, (2, 1), "SAME", dimension_numbers=channels_last)
    return first, lax.conv(x.transpose(0, 3, 1, 2), w.T, (1, 1), "VALID")


def scatters(updates, where):
    at = (jnp.abs(where) * 20).astype(np.int32)
    table = jnp.zeros((37, updates.shape[1]), updates.dtype)
    return table.at[at].add(updates, mode="drop"), table[:, 0].at[at].set(
        updates[:, 0], mode="drop"
    )


def sorts(short, long):
    return jnp.argsort(jnp.round(short * 2)), jnp.sort(short, 0), jnp.argsort(jnp.round(long * 9))


def large_blocks(x, y):
    return x @ y


KINDS = {
    maps: [(37, 24), (37, 24)],
    reductions: [(67, 1031), (40009, 3)],
    rows: [(3, 13, 100), (2, 9001)],
    matmuls: [(67, 52), (52, 129), (52, 67), (129, 52)],
    convolutions: [(2, 11, 9, 8), (3, 3, 8, 20)],
    scatters: [(1201, 5), (1201,)],
    sorts: [(7, 67), (4099,)],
    large_blocks: [(1029, 20), (20, 1028)],
}


def arguments_for(kind, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random_array(random, shape, dtype) for shape in KINDS[kind]]


def assert_agrees(target, function, *arguments, tolerance=1e-5):
    text = lowered(function, *arguments)
    results = compiled_for(target, text).results(*arguments)
    assert_close(results, run(text, *arguments, target="reference"), tolerance)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("kind", KINDS)
def test_static_sizes(kind, target):
    assert_agrees(target, kind, *arguments_for(kind), tolerance=0 if kind is scatters else 1e-5)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float16, 1e-3), (jnp.bfloat16, 8e-3), (np.float64, 1e-13), (np.int32, 0)],
)
def test_contractions_of_other_types_and_on_tensor_cores(dtype, tolerance):
    assert_agrees("cuda", matmuls, *arguments_for(matmuls, dtype), tolerance=tolerance)


@pytest.mark.parametrize("kind", [large_blocks, convolutions])
def test_other_shapes_on_tensor_cores(kind):
    assert_agrees("cuda", kind, *arguments_for(kind, np.float16), tolerance=1e-3)


@pytest.mark.parametrize("target", ["opencl", "vulkan"])
def test_one_artifact_serves_all_sizes(target):
    def function(x, y):
        return x @ y, x.sum(0), x.max(), jax.nn.softmax(y), jnp.sort(x, 1), *scatters(x, x[:, 0])

    text, random = exported(function, "m, k", "k, n"), np.random.default_rng(1)
    native, reference = compiled_for(target, text), compiled(text, "reference")
    for m, n, k in [*itertools.permutations([1, 33, 70]), (9001, 2, 3)]:
        arguments = random_array(random, (m, k)), random_array(random, (k, n))
        assert_close(native(*arguments), reference(*arguments))
