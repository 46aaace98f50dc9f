"""On a GPU, attention is one kernel with a running softmax, which gives what separate ops give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.lowering.text import parse
from tests.codegen.clike.written import emulators, for_sm_90
from tests.codegen.schedules.cpu.test_attention import FORMS, arguments_for, causal, grouped
from tests.codegen.schedules.gpu.test_contraction import sources
from tests.gpus import GENERATIONS, GPU_TARGETS, compiled_for, on_generation
from tests.hinted import chosen
from tests.support import assert_close, exported, lowered, op_names, random_array, run


def dispatches_in(text):
    flow = refc.compile_str(text, ["cuda"], extra_args=["--compile-to=flow"])
    return op_names(parse(flow.decode())).count("flow.dispatch")


def assert_agrees(main, text, *arguments, tolerance=1e-5):
    assert_close(main.results(*arguments), run(text, *arguments, target="reference"), tolerance)


def heads(queries, keys, width, dtype=np.float32):
    random = np.random.default_rng(queries)
    return [random_array(random, (2, n, width), dtype) for n in (queries, keys, keys)]


@pytest.mark.parametrize("target", ["cuda", "vulkan"])
@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)
def test_each_spelling_is_one_dispatch(form, target):
    arguments = arguments_for(form)
    text = lowered(form, *arguments)
    assert dispatches_in(text) == 1
    assert_agrees(compiled_for(target, text), text, *arguments)


@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize(("dtype", "width"), [(np.float16, 80), (jnp.bfloat16, 17)])
def test_narrow_floats(dtype, width, generation):
    arguments = heads(150, 530, width, dtype)
    text = lowered(causal, *arguments)
    tolerance = 2e-3 if dtype is np.float16 else 2e-2
    assert_agrees(on_generation(generation, text), text, *arguments, tolerance=tolerance)


def test_heads_that_share_keys_on_tensor_cores():
    random = np.random.default_rng(0)
    arguments = [random_array(random, (1, 200, n, 128), jnp.bfloat16) for n in (4, 2, 2)]
    text = lowered(grouped, *arguments)
    assert_agrees(compiled_for("cuda", text), text, *arguments, tolerance=8e-3)


def windowed(offset):
    """The offset can hide whole rows, which then weigh all keys alike."""

    def attend(q, k, v):
        rows, columns = (jnp.arange(x.shape[1], dtype=np.int32) for x in (q, k))
        distance = rows[:, None] + np.int32(offset) - columns
        return jax.nn.softmax(jnp.where((distance >= 0) & (distance < 90), q @ k.mT, -1e4)) @ v

    return attend


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_skipping_changes_no_result(target):
    q, k, v = heads(70, 520, 8)
    text = lowered(windowed(200), q, k, v)
    assert [choices["skip-masked"] for choices in chosen(text, target)] == [1]
    main = compiled_for(target, text)
    assert_agrees(main, text, q, k, v)
    assert_agrees(main, text, q + 40, k - 40, v, tolerance=1e-3)  # far below what is hidden
    v[0, -1, 3], k[1, 400, 0] = np.inf, np.nan  # 0 times infinity is NaN
    assert_agrees(main, text, q, k, v)


@pytest.mark.parametrize("offset", [-20, -200, 2**31 - 30])
def test_masks_that_hide_whole_rows_or_wrap_around(offset):
    arguments, _ = heads(70, 520, 8), emulators()
    text = lowered(windowed(offset), *arguments)
    assert_agrees(
        refc.load(refc.compile_str(text, ["cuda"]), "cuda-emulator").main, text, *arguments
    )


def test_a_long_causal_attention_is_one_lean_kernel_on_tensor_cores():
    head = jax.ShapeDtypeStruct((4, 4096, 32, 128), jnp.bfloat16)
    text = lowered(grouped, head, head, head)
    assert b"alloca" not in refc.compile_str(text, ["cuda"], extra_args=["--compile-to=stream"])
    [choices] = chosen(text, "cuda")
    assert choices["skip-masked"] == 1
    for generation, instruction in (("sm_90a", "wgmma.mma"), ("sm_80", "mma.sync")):
        [source] = sources(text, generation)
        assert instruction in source
    assert "serialized" not in for_sm_90(sources(text, "sm_90a")[0].encode()).report


def test_one_artifact_serves_all_lengths():
    text = exported(causal, "b, q, 24", "b, k, 24", "b, k, 24", dtype=np.float16)
    assert dispatches_in(text) == 1
    main = compiled_for("cuda", text)
    for queries, keys in ((1, 1), (9, 300), (260, 260), (40, 3)):
        assert_agrees(main, text, *heads(queries, keys, 24, np.float16), tolerance=2e-3)


def test_lengths_that_an_export_asserts_to_be_equal():
    text = exported(grouped, *["b, s, 2, 8"] * 3)
    assert dispatches_in(text) == 1
    main, random = compiled_for("vulkan", text), np.random.default_rng(0)
    q, k, v = (random_array(random, (2, 21, 2, 8)) for _ in range(3))
    assert_agrees(main, text, q, k, v)
    with pytest.raises(refc.ExecutionError, match="polymorphic shapes"):
        main(q, k[:, :3], v)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_a_mask_and_a_bias_from_memory(dtype):
    def masked(q, k, v, bias, mask):
        hidden = jnp.finfo(dtype).min
        return jax.nn.softmax(jnp.where(mask, q @ k.mT + bias, hidden)) @ v

    bias = random_array(np.random.default_rng(0), (70, 90), dtype)
    bias[3] = -2  # hides a whole row
    arguments = [*heads(70, 90, 16, dtype), bias, bias > -1]
    text, tolerance = lowered(masked, *arguments), 1e-5 if dtype is np.float32 else 2e-2
    assert dispatches_in(text) == 1
    assert_agrees(compiled_for("cuda", text), text, *arguments, tolerance=tolerance)


def test_few_queries_share_out_their_many_keys():
    assert dispatches_in(lowered(causal, *heads(8, 5000, 8))) > 1


def weights_too(q, k, v):
    weights = jax.nn.softmax(q @ k.mT)
    return weights @ v, weights


def not_a_softmax(q, k, v):
    scores = q @ k.mT
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    return weights / (1 + weights.sum(-1, keepdims=True)) @ v


@pytest.mark.parametrize("form", [weights_too, not_a_softmax], ids=lambda form: form.__name__)
def test_what_only_looks_like_it_stays_apart(form):
    arguments = heads(20, 30, 8)
    text = lowered(form, *arguments)
    assert dispatches_in(text) > 1
    assert_agrees(compiled_for("vulkan", text), text, *arguments)
