"""An online softmax gives what a plain one does, whatever the sizes, the masks and the values."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from tests.codegen.schedules.forcing import artifact_with
from tests.hinted import chosen
from tests.support import (
    assert_close,
    assert_passes_keep_meaning,
    assert_targets_agree,
    compiled,
    dispatches_in,
    exported,
    lowered,
    random_array,
    run,
)


def softmax(x):
    weights = jnp.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def safe_by_peak(x):
    """As PyTorch has it."""
    peak = x.max(-1, keepdims=True)
    weights = jnp.exp(x - peak)
    return jnp.where(peak == -jnp.inf, 0, weights / weights.sum(-1, keepdims=True))


def safe_by_nan(x):
    """As PyTorch exports it to ONNX."""
    return jnp.where(jnp.isnan(weights := softmax(x)), 0, weights)


def biased(normalize):
    return lambda q, k, v, bias: normalize(q @ k.mT + bias) @ v


def arguments_for(random, heads, queries, keys, depth=5, columns=9):
    shapes = (queries, depth), (keys, depth), (keys, columns), (queries, keys)
    return [random_array(random, (heads, *shape)) for shape in shapes]


@pytest.mark.parametrize("normalize", [softmax, safe_by_peak, safe_by_nan])
def test_any_size_with_any_special_values(normalize):
    text = exported(biased(normalize), "h, q, 5", "h, k, 5", "h, k, 9", "h, q, k")
    text = re.sub(r".*@shape_assertion.*", "", text)  # JAX would refuse the empty sizes.
    assert [choices["online-softmax"] for choices in chosen(text)] == [1]
    native = refc.load(artifact_with("cpu", text, block_depth=16)).main
    reference = compiled(text, "reference")
    random = np.random.default_rng(0)
    sizes = [
        (1, 3, 0),
        (1, 0, 3),
        (0, 3, 3),
        (1, 300, 20),
        *random.integers(1, (3, 70, 70), (40, 3)),
    ]
    for size in sizes:
        q, k, v, bias = arguments = arguments_for(random, *size)
        bias += np.arange(size[2]) * random.choice([0, 0.2, 10, -10])
        bias[..., random.integers(70) :] = random.choice([-np.inf, -1e9, -3.4e38])
        bias[..., : random.integers(20)] = -np.inf
        bias[:, random.random(size[1]) < 0.1] = -np.inf
        for x in (q, k, v, bias) if min(size) else ():
            if random.random() < 0.3:
                x.flat[random.integers(x.size)] = random.choice([np.nan, np.inf, -np.inf])
        assert_close(native.results(*arguments), reference.results(*arguments), 1e-4)


def test_a_huge_score_outweighs_an_added_mask():
    arguments = q, k, _, bias = arguments_for(np.random.default_rng(1), 2, 32, 64)
    bias[..., 40:], q[1, 7], k[1, 60] = -2e38, 1e19, 6e18
    assert_targets_agree(lowered(biased(softmax), *arguments), *arguments)


def test_the_greatest_values_do_not_overflow():
    q, k, v, bias = arguments_for(np.random.default_rng(1), 1, 20, 200)
    v[...] = 3e38
    [result] = run(lowered(biased(softmax), q, k, v, bias), q, k, v, bias)
    np.testing.assert_allclose(result, 3e38, rtol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_any_layout_and_type(seed):
    random = np.random.default_rng(seed)
    sizes = dict(zip("hqkdc", random.integers((2, 8, 8, 2, 2), (4, 90, 200, 40, 40)), strict=True))
    q, k, v, y = ("".join(random.permutation(list(x))) for x in ("hqd", "hkd", "hkc", "hqc"))
    dtype = jnp.bfloat16 if seed == 3 else np.float32

    def attend(queries, keys, values, shows):
        scores = jnp.einsum(f"{q},{k}->hqk", queries, keys, preferred_element_type=np.float32)
        weights = jax.nn.softmax(jnp.where(shows, scores / 4, -1e9)).astype(dtype)
        return jnp.einsum(f"hqk,{v}->{y}", weights, values)

    arguments = [random_array(random, [sizes[d] for d in x], dtype) for x in (q, k, v)]
    arguments.append(np.tri(sizes["q"], sizes["k"], 3, bool))
    text = lowered(attend, *arguments)
    assert [x["online-softmax"] for x in chosen(text) if "online-softmax" in x] == [1]
    native = compiled(text, "cpu", *["--target-cpu=avx2"] * (seed % 2))
    expected = run(text, *arguments, target="reference")
    assert_close(native.results(*arguments), expected, 2**-6 if seed == 3 else 1e-5)


def rotated_and_repeated(q, k, v, cos, sin):
    """As a Llama has it, with three heads of queries to each of keys."""

    def rotated(x):
        first, second = jnp.split(x, 2, -1)
        return x * cos + jnp.concatenate([-second, first], -1) * sin

    def repeated(x):
        return jnp.broadcast_to(x[:, None], (2, 3, *x.shape[1:])).reshape(6, *x.shape[1:])

    return softmax(rotated(q) @ repeated(rotated(k)).mT) @ repeated(v)


def test_rotations_and_repeats_are_computed_as_attention_reads():
    random = np.random.default_rng(2)
    shapes = (6, 70, 24), (2, 70, 24), (2, 70, 24), (70, 24), (70, 24)
    arguments = [random_array(random, shape) / 2 for shape in shapes]
    static = lowered(rotated_and_repeated, *arguments)
    dynamic = exported(rotated_and_repeated, "6, n, 24", *["2, n, 24"] * 2, *["n, 24"] * 2)
    assert_passes_keep_meaning(static, *arguments)
    for text in (static, dynamic):
        assert dispatches_in(text) == 1
        assert_targets_agree(text, *arguments)


def test_keys_that_are_also_a_result_are_computed_once():
    def attend(q, k, v, bias):
        return biased(softmax)(q, keys := k * k, v, bias), keys

    arguments = arguments_for(np.random.default_rng(3), 2, 20, 30)
    flow = refc.compile_str(lowered(attend, *arguments), extra_args=["--compile-to=flow"])
    assert flow.count(b"arith.mulf") == 3
