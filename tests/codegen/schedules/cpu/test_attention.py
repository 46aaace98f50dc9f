"""Attention is one dispatch, however it is spelled, and gives what the separate ops give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from tests.gpus import device_for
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


def causal(q, k, v, hidden=-jnp.inf):
    scores = q @ k.mT / 4
    return jax.nn.softmax(jnp.where(jnp.tri(*scores.shape[-2:], dtype=bool), scores, hidden)) @ v


def heads_last(q, k, v):
    return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k)), v)


def batches_merged(q, k, v, bias):
    """As PyTorch exports it."""
    scores = (q @ k.mT).reshape(2, 3, 21, 50) + bias
    return jax.nn.softmax(scores).reshape(6, 21, 50) @ v


def divided_last(q, k, v):
    scores = q @ k.T
    weights = jnp.exp(scores - scores.max(1, keepdims=True))
    return weights @ v / weights.sum(1, keepdims=True)


def grouped(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


FORMS = {
    causal: [(2, 131, 17), (2, 131, 17), (2, 131, 40)],
    heads_last: [(8, 3, 5), (601, 3, 5), (601, 3, 64)],
    batches_merged: [(6, 21, 8), (6, 50, 8), (6, 50, 9), (2, 1, 1, 50)],
    divided_last: [(77, 16), (19, 16), (19, 3)],
    grouped: [(2, 100, 4, 8), (2, 100, 2, 8), (2, 100, 2, 8)],
}


def arguments_for(form, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random_array(random, shape, dtype) for shape in FORMS[form]]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)
def test_each_spelling_is_one_dispatch(form):
    arguments = arguments_for(form)
    text = lowered(form, *arguments)
    assert dispatches_in(text) == 1
    assert_targets_agree(text, *arguments)


def test_the_pass_keeps_the_meaning():
    arguments = arguments_for(batches_merged)
    assert_passes_keep_meaning(lowered(batches_merged, *arguments), *arguments)


def test_narrow_vectors_and_wide_floats():
    arguments = arguments_for(causal, np.float64)
    text = lowered(causal, *arguments)
    results = compiled(text, "cpu", "--target-cpu=avx2").results(*arguments)
    assert_close(results, run(text, *arguments, target="reference"), 1e-12)


def test_what_a_mask_hides_still_spreads_nan():
    """0 times infinity is NaN, so hidden values may be skipped only if they are finite."""
    q, k, v = arguments_for(causal)
    v[0, -1, 3], k[1, 100, 0] = np.inf, np.nan
    assert_targets_agree(lowered(causal, q, k, v), q, k, v)


def test_a_mask_from_memory_may_hide_whole_rows():
    def masked(q, k, v, mask):
        return jax.nn.softmax(jnp.where(mask, q @ k.mT, -1e9)) @ v

    arguments = [*arguments_for(causal), np.arange(131) < np.arange(131)[:, None] % 40 * 3]
    assert_targets_agree(lowered(masked, *arguments), *arguments)


def test_weights_that_are_also_a_result():
    def both(q, k, v):
        weights = jax.nn.softmax(q @ k.mT)
        return weights @ v, weights

    arguments = arguments_for(causal)
    assert_targets_agree(lowered(both, *arguments), *arguments)


def test_one_artifact_serves_all_lengths():
    text = exported(causal, "b, q, 12", "b, k, 12", "b, k, 7")
    assert dispatches_in(text) == 1
    native, reference, random = (
        compiled(text),
        compiled(text, "reference"),
        np.random.default_rng(1),
    )
    for b, q, k in ((1, 1, 1), (3, 9, 530), (2, 150, 150), (1, 40, 3)):
        arguments = [random_array(random, shape) for shape in ((b, q, 12), (b, k, 12), (b, k, 7))]
        assert_close(native.results(*arguments), reference.results(*arguments))


def test_a_gpu_takes_the_cpus_attention_as_flow_ir_and_refuses_it_as_stream_ir():
    arguments = arguments_for(causal, np.float64)
    text = lowered(causal, *arguments)
    flow, stream = (
        refc.compile_str(text, extra_args=[f"--compile-to={x}"]) for x in ("flow", "stream")
    )
    main = refc.load(refc.compile_str(flow, ["opencl"]), device_for("opencl")).main
    assert_close(main.results(*arguments), run(text, *arguments, target="reference"))
    with pytest.raises(refc.CompileError, match="only a CPU runs as one kernel"):
        refc.compile_str(stream, ["opencl"])
