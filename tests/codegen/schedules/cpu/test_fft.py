import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.lowering.text import to_text
from tests.gpus import device_for
from tests.support import (
    after,
    assert_close,
    assert_matches_xla,
    assert_passes_keep_meaning,
    compiled,
    dispatches_in,
    exported,
    lowered,
    random_array,
    run,
)


def assert_within_bound(kind, shape, axes, part, *flags):
    """The bound of spec/numerics.md holds for each transform, against NumPy in long double."""
    whole, lengths = np.promote_types(part, np.complex64), [shape[d] for d in axes]
    shape = list(shape)
    shape[axes[-1]] = lengths[-1] // 2 + 1 if kind == "irfft" else lengths[-1]
    x = random_array(np.random.default_rng(lengths), shape, part if kind == "rfft" else whole)
    text = lowered(lambda x: getattr(jnp.fft, f"{kind}n")(x, lengths, axes), x)
    [result] = compiled(text, "cpu", *flags).results(x)
    wide = x.astype(np.promote_types(x.dtype, np.longdouble))
    exact = getattr(np.fft, f"{kind}n")(wide, lengths, axes)
    error, size = (np.sqrt((abs(y) ** 2).sum(tuple(axes))) for y in (result - exact, exact))
    bound = np.finfo(part).eps * (1 + math.log2(math.prod(lengths)))
    assert result.shape == exact.shape
    assert (error <= bound * size).all()


def drawn(seed):
    random = np.random.default_rng(seed)
    rank = random.integers(1, 4)
    shape = np.exp(random.uniform(0, [11, 6, 4][rank - 1], rank)).astype(int).tolist()
    axes = random.permutation(rank)[: random.integers(1, rank + 1)].tolist()
    kind = ["fft", "ifft", "rfft", "irfft"][seed % 4]
    return kind, shape, axes, [np.float32, np.float64][seed // 4 % 2]


@pytest.mark.parametrize("seed", range(8))
def test_drawn_transforms_are_within_the_bound(seed):
    assert_within_bound(*drawn(seed))


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("fft", [17, 17 * 19]),  # Two primes are too large to unroll.
        ("ifft", [19, 409]),  # This takes Bluestein's method.
        ("rfft", [33, 15]),
        ("irfft", [33, 15]),
        ("rfft", [3, 2]),
        ("irfft", [3, 2]),
        ("rfft", [4096]),  # These take the four-step method at half the length.
        ("irfft", [4096]),
    ],
)
def test_each_method_is_within_the_bound(kind, shape):
    assert_within_bound(kind, shape, [-1], np.float32)


def test_a_row_is_untouched_by_its_neighbours():
    x = random_array(np.random.default_rng(0), (33, 15))
    x[::2], x[5] = 1e30, np.nan
    [result] = run(lowered(jnp.fft.rfft, x), x)
    assert_close([result[7::2]], [np.fft.rfft(x[7::2])])


def test_one_artifact_takes_any_batch():
    main = compiled(exported(lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) * 2), "batch, 32, 62"))
    for batch in (1, 3, 37):
        x = random_array(np.random.default_rng(batch), (batch, 32, 62))
        assert_close([main(x)], [2 * x])


def spectrogram(x, window):
    return abs(jnp.fft.rfft(x * window)).T


def reversal(x, window):
    return jnp.fft.irfft(jnp.fft.rfft(x, 40).conj(), 40)[:, 3:27] * window


def both_parts(x, window):
    spectrum = jnp.fft.fft(x, axis=0)
    return spectrum, spectrum.imag * window


@pytest.mark.parametrize("function", [spectrogram, reversal, both_parts])
def test_the_maps_around_a_transform_join_its_kernel(function):
    arguments = [random_array(np.random.default_rng(0), shape) for shape in ((20, 24), (24,))]
    assert_matches_xla(function, *arguments)
    assert dispatches_in(lowered(function, *arguments)) == 1


def test_transforms_of_planes_share_a_kernel_unless_one_reads_another_plane():
    def across_planes(x):
        return jnp.fft.fft(jnp.fft.fft(x)[::-1], axis=1)

    x = random_array(np.random.default_rng(0), (9, 32, 35))
    for function, dispatches in (jnp.fft.fft2, 1), (across_planes, 2):
        assert_matches_xla(function, x)
        assert dispatches_in(lowered(function, x)) == dispatches


def test_columns_that_are_copied_side_by_side_may_end_in_a_partial_vector():
    x = random_array(np.random.default_rng(0), (64, 8192))
    text = lowered(lambda x: jnp.fft.fft(x[:, :8100], axis=0), x)
    assert_close(run(text, x), [np.fft.fft(x[:, :8100], axis=0).astype(np.complex64)])


def test_maps_that_cannot_follow_term_by_term_stay_right():
    def function(x):
        a, b, c = (jnp.fft.fft(x + n).real for n in range(3))
        return jnp.pad(a, 1), b[:, ::2] + b[:, 1::2], c - c.mean()

    assert_matches_xla(function, random_array(np.random.default_rng(0), (5, 8)))


def test_passes_keep_the_meaning_of_a_gradient():
    x = random_array(np.random.default_rng(0), (3, 10))
    gradient = jax.grad(lambda x: jnp.fft.irfft(jnp.fft.rfft(x) ** 2).max())
    assert_passes_keep_meaning(lowered(gradient, x), x)


@pytest.mark.parametrize("switch", ["fuse-fft", "fft-by-butterflies"])
def test_each_pass_can_be_switched_off(switch):
    assert_within_bound("rfft", [5, 12], [1], np.float32, f"--disable={switch}")


@pytest.mark.parametrize("last_pass", ["convert-to-linalg", "outline-dispatches"])
def test_ir_that_was_made_for_a_cpu_runs_on_a_gpu(last_pass):
    arguments = [random_array(np.random.default_rng(0), shape) for shape in ((3, 24), (24,))]
    text = lowered(reversal, *arguments)
    made = to_text(after(text, last_pass))
    assert "linalg_ext.fft" in made
    main = refc.load(refc.compile_str(made, ["opencl"]), device_for("opencl")).main
    assert_close([main(*arguments)], run(text, *arguments, target="reference"))


def test_roots_that_are_not_those_of_unity_are_refused():
    text = """
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %roots = arith.constant dense<1.0> : tensor<2x2xf32>
      %re, %im = linalg_ext.fft %roots, %x, dimension = 0
          : (tensor<2x2xf32>, tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>)
      return %re : tensor<2xf32>
    }"""
    with pytest.raises(refc.Error, match="roots of unity"):
        run(text, np.ones(2, np.float32), target="reference")
