"""Tiled contractions, on each kind of device, against NumPy; and what their code looks like."""

import re
from functools import partial
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.compiler import compile_module, flags_from
from refc.inputs import read_program
from refc.profiling import count
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.cuda import nvrtc
from tests.codegen.clike.written import emulators, for_sm_90, spilled_bytes
from tests.codegen.test_choices import RandomSteering
from tests.gpus import GENERATIONS, GPU_TARGETS, compiled_for, on_generation
from tests.support import assert_close, exported, lowered, random_array, run

TENSOR_TYPES = {"f16": np.float16, "bf16": jnp.bfloat16, "i8": np.int8, "ui8": np.uint8}


def sum_type(x):
    return np.int32 if x.dtype.kind in "iu" else np.float32


def transpositions(x, y, xt, yt, **options):
    options.setdefault("preferred_element_type", sum_type(x))
    return [jnp.matmul(a, b, **options) for a in (x, xt.T) for b in (y, yt.T)]


def factors(rows, columns, depth, dtype):
    random = np.random.default_rng(rows)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
        x, y = (random.integers(*limits, s, dtype, True) for s in ((rows, depth), (depth, columns)))
    else:
        x, y = (random_array(random, shape, dtype) for shape in ((rows, depth), (depth, columns)))
    return x, y, x.T.copy(), y.T.copy()


def assert_agrees(generation, function, *arguments, tolerance=1e-5):
    text = lowered(function, *arguments)
    results = on_generation(generation, text).results(*arguments)
    assert_close(results, run(text, *arguments, target="reference"), tolerance)


@pytest.mark.parametrize("generation", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("name", TENSOR_TYPES)
def test_every_transposition_on_tensor_cores(name, generation):
    assert_agrees(generation, transpositions, *factors(144, 208, 400, TENSOR_TYPES[name]))


@pytest.mark.parametrize("generation", GENERATIONS)
def test_sizes_that_align_nothing(generation):
    assert_agrees(generation, transpositions, *factors(67, 35, 131, np.float16))


@pytest.mark.parametrize("generation", ["sm_90a", "sm_80"])
def test_tf32_only_where_the_program_asks(generation):
    def rounded(*xs):
        return transpositions(*xs, precision=lax.DotAlgorithmPreset.TF32_TF32_F32)

    arguments = factors(72, 40, 100, np.float32)
    text = jax.jit(rounded).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    expected = run(text, *arguments, target="reference")
    assert_close(on_generation(generation, text).results(*arguments), expected)
    assert all("tf32" in x for x in sources(text, generation))
    assert not any("mma" in x for x in sources(lowered(transpositions, *arguments), generation))


@pytest.mark.parametrize("name", ["f16", "i8"])
def test_random_tilings(name):
    """The emulator here checks every address."""
    chance, _ = Random(name), emulators()
    for _ in range(3):
        sizes = [chance.choice([16, 48, 80, 144, 272, chance.randrange(5, 200)]) for _ in range(3)]
        arguments = factors(*sizes, TENSOR_TYPES[name])
        total = np.int32 if name == "i8" else np.float16
        text = lowered(partial(transpositions, preferred_element_type=total), *arguments)
        overrides = RandomSteering()
        overrides.random = chance
        built = compile_module(read_program(text, name), ["cuda"], flags_from([]), overrides)
        results = refc.load(built, "cuda-emulator:4").main.results(*arguments)
        assert_close(results, run(text, *arguments, target="reference"), 1e-3)


def thin(x, y, bias):
    return jax.nn.relu(x @ y + bias)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_thin_product_splits_its_sum(target):
    x, y, *_ = factors(9, 70, 6000, np.float32)
    text = lowered(thin, x, y, y[0])
    assert_close([compiled_for(target, text)(x, y, y[0])], [np.maximum(x @ y + y[0], 0)])
    [dispatch] = count(refc.compile_str(text, ["cuda"])).dispatches
    assert dispatch.counters.blocks > 16


@pytest.mark.parametrize("target", ["cuda", "vulkan"])
def test_dynamic_sizes_split_as_they_need(target):
    text = exported(jnp.matmul, "m, k", "k, 72", dtype=np.float16)
    main = compiled_for(target, text)
    for rows, depth in ((1, 1), (6, 1500), (700, 40)):
        x, y, *_ = factors(rows, 72, depth, np.float16)
        assert_close([main(x, y)], run(text, x, y, target="reference"), 1e-3)


@pytest.mark.parametrize("generation", GENERATIONS)
def test_padded_windows_and_decoded_weights(generation):
    def layers(x, w, codes, scales):
        layout = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x, w, (2, 1), "SAME", dimension_numbers=layout)
        return y, x.reshape(-1, 16) @ (codes.astype(x.dtype) * scales)

    random, shapes = np.random.default_rng(0), [(2, 11, 9, 16), (3, 3, 16, 24), (48,)]
    x, w, scales = (random_array(random, shape, jnp.bfloat16) for shape in shapes)
    codes = random_array(random, (16, 48), np.int8)
    assert_agrees(generation, layers, x, w, codes, scales, tolerance=8e-3)


def sources(text, generation):
    artifact = Artifact(refc.compile_str(text, ["cuda"]))
    variants = [*artifact.targets["cuda"]["variants"], artifact.targets["cuda"]]
    for variant in variants:
        features = {name for kernel in variant["kernels"].values() for name in kernel["features"]}
        if features <= set(GENERATIONS[generation].features):
            return [artifact.blob(x["code"]).decode() for x in variant["kernels"].values()]
    raise AssertionError(generation)


@pytest.mark.parametrize("name", ["f16", "bf16", "i8"])
@pytest.mark.parametrize("is_turned", [False, True])
def test_the_code_of_a_large_product(name, is_turned):
    def product(x, y):
        total = np.int32 if name == "i8" else None
        return jnp.matmul(x, y.T if is_turned else y, preferred_element_type=total)

    square = jax.ShapeDtypeStruct((4096, 4096), TENSOR_TYPES[name])
    text, _ = lowered(product, square, square), emulators()
    [ampere], [hopper] = sources(text, "sm_80"), sources(text, "sm_90a")
    for compiled in (nvrtc.compile_source(ampere.encode(), "sm_80"), for_sm_90(hopper.encode())):
        assert spilled_bytes(compiled) == 0 and "serialized" not in compiled.report
        wanted = ["wgmma.mma"] if "wgmma" in compiled.ptx else ["ldmatrix", "mma.sync"]
        assert all(word in compiled.ptx for word in (*wanted, "cp.async.cg"))
        assert not re.search(r"ld\.global", compiled.ptx)
    assert ("wgmma" in hopper) == (name != "i8" or is_turned)
    for generation in ("sm_90a", "sm_80"):
        built, device = refc.compile_str(text, ["cuda"]), GENERATIONS[generation].emulator
        [counters] = (x.counters for x in count(built, device=device).dispatches)
        assert counters.bank_conflicts == 0
        assert counters.load_efficiency == counters.store_efficiency == 1
