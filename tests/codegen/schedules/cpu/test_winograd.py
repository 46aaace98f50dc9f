"""Winograd convolutions stay within their bound, and give way to the direct sum where it shows."""

import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.abi import processors
from refc.codegen import tuning_file
from refc.codegen.overrides import key_of
from refc.codegen.tuning_file import Entry
from refc.conformance.faults.program import Program
from refc.conformance.faults.verdict import judge
from refc.dialects import flow
from refc.lowering.text import parse
from tests.hinted import chosen
from tests.support import after, assert_close, compiled, exported, lowered, random_array, run

NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")
BEST = processors.host_instruction_sets()[0]
EPSILON = 2.0**-23


def conv(x, w, padding="SAME", layout=NHWC, strides=None, **options):
    strides = strides or (1,) * (x.ndim - 2)
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=layout, **options)


def arrays(seed, *shapes):
    random = np.random.default_rng(seed)
    return [random_array(random, shape) for shape in shapes]


def uses_winograd(text, *flags):
    return any(choices.get("winograd") for choices in chosen(text, "cpu", *flags))


@pytest.fixture(scope="module")
def forced(tmp_path_factory):
    """Compiles with Winograd tiles of one size, however little they gain."""

    def compile(text, side=4, instruction_set=BEST):
        target = f"cpu-{instruction_set}-{processors.thread_count()}"
        ops = after(text, "deduplicate-executables").ops
        entries = [
            Entry(target, key_of(op), {"winograd": 1, "winograd-side": side})
            for op in ops
            if isinstance(op, flow.Executable) and op.kind is flow.DispatchKind.CONTRACTION
        ]
        tuning_file.write(path := tmp_path_factory.mktemp("tuning") / "t.json", entries)
        flags = f"--tuning={path}", f"--target-cpu={instruction_set}"
        assert uses_winograd(text, *flags)
        return compiled(text, "cpu", *flags)

    return compile


def assert_agrees(forced, function, *arguments, **options):
    text = lowered(function, *arguments)
    results = forced(text, **options).results(*arguments)
    assert_close(results, run(text, *arguments, target="reference"))


def test_a_residual_block_at_odd_sizes(forced, instruction_set):
    def block(x, w, bias, residual):
        return jnp.maximum(conv(x, w, ((2, 0), (1, 1))) + bias + residual, 0)

    arguments = arrays(0, (2, 13, 10, 83), (3, 3, 83, 75), (75,), (2, 13, 10, 75))
    assert_agrees(forced, block, *arguments, instruction_set=instruction_set)


def test_planar_images_with_pytorch_filters(forced, instruction_set):
    arguments = arrays(0, (2, 37, 9, 23), (41, 37, 3, 3), (41, 1, 1))
    assert_agrees(
        forced,
        lambda x, w, b: conv(x, w, layout=NCHW) + b,
        *arguments,
        instruction_set=instruction_set,
    )


KINDS = {
    "unpadded": (lambda x, w: conv(x, w, "VALID"), (1, 9, 12, 32), (3, 3, 32, 32)),
    "dilated": (lambda x, w: conv(x, w, rhs_dilation=(2, 3)), (1, 11, 2, 20), (3, 3, 20, 33)),
    "grouped": (lambda x, w: conv(x, w, feature_group_count=2), (1, 7, 7, 48), (3, 3, 24, 40)),
    "one axis": (lambda x, w: conv(x, w, layout=("NCH", "OIH", "NCH")), (2, 70, 45), (24, 70, 3)),
    "three axes": (
        lambda x, w: conv(x, w, layout=("NDHWC", "DHWIO", "NDHWC")),
        (1, 4, 5, 6, 17),
        (3, 3, 3, 17, 18),
    ),
    "backward": (
        lambda dy, w: jax.linear_transpose(lambda x: conv(x, w), jnp.zeros((1, 6, 9, 21), "f"))(dy),
        (1, 6, 9, 35),
        (3, 3, 21, 35),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_other_kinds_of_convolution(forced, kind):
    function, *shapes = KINDS[kind]
    assert_agrees(forced, function, *arrays(1, *shapes))


@pytest.mark.parametrize("is_constant", [False, True])
def test_few_tiles_with_filters_transformed_in_registers(is_constant):
    x, w = arrays(7, (1, 7, 6, 150), (136, 150, 3, 3))
    layer = partial(conv, layout=("NHWC", "OIHW", "NHWC"))
    function, arguments = (partial(layer, w=w), [x]) if is_constant else (layer, [x, w])
    text = lowered(function, *arguments)
    assert uses_winograd(text, "--target-cpu=avx512")
    assert_close(run(text, *arguments), run(text, *arguments, target="reference"))


def test_dynamic_planar_images_with_a_constant_filter_on_any_number_of_threads(monkeypatch):
    [w] = arrays(2, (100, 70, 3, 3))
    text = exported(lambda x: conv(x, w, ((1, 1), (1, 1)), NCHW), "n, 70, h, w")
    assert uses_winograd(text)
    artifact, reference = refc.compile_str(text, ["cpu"]), compiled(text, "reference")
    for x in arrays(3, (1, 70, 1, 1), (3, 70, 5, 18), (1, 70, 41, 37)):
        results = []
        for threads in (1, 7, 64):
            monkeypatch.setenv("REFC_THREADS", str(threads))
            results += refc.load(artifact).main.results(x)
        assert_close(results[:1], list(reference.results(x)))
        assert_close(results[1:], results[:1] * 2, tolerance=0)


def test_only_large_convolutions_in_f32_at_default_precision_use_it():
    x, w = arrays(4, (1, 28, 28, 64), (3, 3, 64, 64))
    assert uses_winograd(lowered(conv, x, w))
    assert not uses_winograd(lowered(conv, x, w), "--disable=winograd")
    assert not uses_winograd(lowered(conv, x[:, :3, :3], w))
    assert not uses_winograd(lowered(lambda x, w: conv(x, w, strides=(2, 2)), x, w))
    assert not uses_winograd(lowered(lambda x, w: conv(x, w, precision="highest") + 1, x, w))
    for dtype in (jnp.bfloat16, np.float64, np.int32):
        assert not uses_winograd(lowered(conv, x.astype(dtype), w.astype(dtype)))
    both = lowered(lambda x, w: conv(conv(x, w), w, precision="highest"), x, w)
    assert [choices.get("winograd", 0) for choices in chosen(both)] == [1, 0]


@pytest.fixture(scope="module", params=[2, 4])
def layer(forced, request):
    x, w = arrays(5, (1, 14, 18, 80), (3, 3, 80, 40))
    return forced(lowered(conv, x, w), request.param), x, w, request.param


def windows(x, side):
    padded = np.pad(x[0].astype(np.float64), ((side // 2,) * 2, (side // 2,) * 2, (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, (side, side), (0, 1))


def exactly(x, w):
    with np.errstate(invalid="ignore"):
        return np.einsum("yxcij,ijck->yxk", windows(x, 3), w.astype(np.float64))[None]


def test_the_error_is_within_the_documented_bound(layer):
    main, x, w, side = layer
    page = (Path(__file__).parents[4] / "spec/numerics.md").read_text()
    bound, typical = map(int, re.search(rf"\| {side}.{side} \| (\d+) \| (\d+) \|", page).groups())
    random = np.random.default_rng(side)
    cases = [(x, w), (abs(x), abs(w)), (x + 100, w), (x * (np.arange(80) == 7), w)]
    cases += [(x * random.lognormal(0, 3, x.shape), w * random.lognormal(0, 2, w.shape))]
    cases += [(x[..., :1, :1, :] + 0 * x, w), (x * (random.random(x.shape) < 0.01), w)]
    cases += [(np.sign(x) * (np.arange(80) == 7), w * (random.random(w.shape) < 0.2))]
    for pixels, weights in ((a.astype(np.float32), b.astype(np.float32)) for a, b in cases):
        scale = abs(windows(pixels, 2 * side + 1)).max((3, 4)) @ abs(weights).sum((0, 1))
        error = abs(main(pixels, weights) - exactly(pixels, weights))
        assert (error <= bound * EPSILON * scale).all()
    expected = exactly(x, w)
    assert (main(x, w) - expected).std() <= typical * EPSILON * expected.std()


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38, 1e12])
def test_one_wild_number_spoils_only_the_results_that_depend_on_it(layer, value):
    main, x, w, _ = layer
    for at in ((0, 5, 6, 70), (0, 0, 17, 3), (0, 13, 0, 0), (0, 8, 3, 21)):
        pixels, weights = x.copy(), w / 8
        pixels[at] = value
        result, expected = main(pixels, weights), exactly(pixels, weights)
        np.testing.assert_allclose(result, expected, rtol=1e-2, atol=1e-4)
    weights[1, 2, 66, 37] = value
    np.testing.assert_allclose(main(x / 8, weights), exactly(x / 8, weights), rtol=1e-2, atol=1e-4)


def test_a_window_of_zeros_gives_zero(layer):
    main, x, w, _ = layer
    pixels = x.copy()
    pixels[:, 3:, 6:] = pixels[:, :3, :3] = 0
    is_blank = ~windows(pixels, 3).any((2, 3, 4))
    assert not main(pixels, w)[0, is_blank].view(np.int32).any()


def test_small_integers_give_exact_sums(layer):
    main, x, w, _ = layer
    scales = (1, 1), (30, 9), (300, 20)
    cases = [(np.round(x * m), np.round(w * n)) for m, n in scales] + [(x * 0 + 1, w * 0 + 1)]
    for pixels, weights in [*cases, *((a / 1024, b / 4) for a, b in cases)]:
        np.testing.assert_array_equal(main(pixels, weights), exactly(pixels, weights))


def test_the_judge_takes_its_error_for_rounding_and_a_larger_one_for_a_fault():
    x, w = arrays(6, (1, 24, 24, 64), (3, 3, 64, 64))
    x *= np.random.default_rng(6).lognormal(0, 1.5, (1, 24, 24, 1)).astype(np.float32)
    text = lowered(lambda x, w: conv(x, w, ((2, 2), (2, 2))), x, w)
    assert uses_winograd(text)
    program, [y] = Program(parse(text), [x, w]), run(text, x, w)
    assert judge(program, lambda *_: [y]).kind == "rounding"
    assert judge(program, lambda *_: [y * np.float32(1.0001)]).kind == "fault"
