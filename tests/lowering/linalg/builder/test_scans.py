"""Windows as long as their axis, and wide ones, take a few steps for each element."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from refc.dialects import linalg
from refc.dialects.core.op import walk
from tests.support import (
    after,
    assert_close,
    assert_gives,
    assert_passes_keep_meaning,
    compiled,
    exported,
    lowered,
    op_names,
    random_array,
)


def cumulative(x, init, combine, axis, reverse=False):
    extents, padding = [1] * x.ndim, [(0, 0)] * x.ndim
    extents[axis], padding[axis] = x.shape[axis], (x.shape[axis] - 1, 0)[:: -1 if reverse else 1]
    return lax.reduce_window(x, np.array(init, x.dtype), combine, extents, [1] * x.ndim, padding)


def scans(x):
    return cumulative(x, 0, lax.add, 0), cumulative(x, 3, lax.max, 0, reverse=True)


def expected_scans(x):
    return [x.cumsum(0, x.dtype), np.maximum(np.maximum.accumulate(x[::-1])[::-1], 3)]


def steps(text):
    generics = (
        op for op in walk(after(text, "convert-to-linalg")) if isinstance(op, linalg.Generic)
    )
    return sum(math.prod(size.known for size in op.nest.sizes) for op in generics)


@pytest.mark.parametrize("size", [33, 64, 65, 600])
def test_static_scans(size):
    x = random_array(np.random.default_rng(size), (size, 3), np.int32)
    text = lowered(scans, x)
    assert steps(text) <= 3 * x.size
    assert_passes_keep_meaning(text, x)
    if size == 65:
        assert_gives(text, [x], expected_scans(x))


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_dynamic_scans(target):
    text = exported(scans, "n + 1, 3")
    assert op_names(after(text, "convert-to-linalg")).count("linalg_ext.scan") == 2
    main, random = compiled(text, target), np.random.default_rng(0)
    for size in (2, 8, 9, 513, 200_000):
        x = random_array(random, (size, 3), np.int32).astype(np.float32)
        assert_close(list(main(x)), expected_scans(x), tolerance=0)


def test_an_initial_value_that_counts_is_not_repeated():
    x = np.arange(40, dtype=np.int32)
    text = lowered(lambda x: cumulative(x, 5, lax.add, 0), x)
    assert_gives(text, [x], [x.cumsum(dtype=np.int32) + 5 * (40 - x)])


def affine_maps(a, b, reverse):
    """Composing x -> a x + b is associative, but shows any two elements that change places."""

    def compose(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    length = a.shape[0]
    padding = [(length - 1, 0)[:: -1 if reverse else 1], *[(0, 0)] * (a.ndim - 1)]
    extents, inits = (length, *[1] * (a.ndim - 1)), (np.uint32(1), np.uint32(0))
    return lax.reduce_window((a, b), inits, compose, extents, [1] * a.ndim, padding)


@pytest.mark.parametrize(
    ("shape", "reverse", "target"),
    [
        ((77,), True, "cpu"),
        ((20, 300), False, "opencl"),
        ((41, 19), False, "cpu"),
        ((77,), True, "opencl"),
    ],
)
def test_any_body_is_scanned_in_order(shape, reverse, target):
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, *shape), np.uint32)
    text = lowered(lambda a, b: affine_maps(a | 1, b, reverse), a, b)
    assert steps(text) <= 4 * a.size
    # XLA reorders the elements of a long window, so the interpreter's own fold judges this.
    expected = compiled(text, "reference")(a, b)
    assert_close(list(compiled(text, target)(a, b)), list(expected), tolerance=0)


def test_complex_narrow_and_logarithmic_scans_are_linear():
    def program(z, small, x):
        logs = lax.cumlogsumexp(x, 1, reverse=True)
        return lax.cumsum(z), lax.cummax(small).astype(np.float32), logs

    x = np.random.default_rng(0).standard_normal((2, 300), np.float32)
    x[0, -20:] = -np.inf
    arguments = x[1] + 1j * x[1, ::-1], x[1].astype(jnp.float8_e4m3fn), x
    text = lowered(program, *arguments)
    assert steps(text) <= 5 * x.size
    assert_gives(text, arguments, list(map(np.asarray, jax.jit(program)(*arguments))))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_scan_is_split_and_stays_accurate(reverse):
    x = np.full(1_000_003, 0.1, np.float32)
    text = lowered(lambda x: lax.cumsum(jnp.abs(x), reverse=reverse), x)
    assert op_names(after(text, "split-scans")).count("linalg_ext.scan") == 2
    exact = x.cumsum(dtype=np.float64)[:: -1 if reverse else 1]
    np.testing.assert_allclose(compiled(text)(x), exact, rtol=1e-5)


def test_an_initial_value_that_counts_follows_a_reversed_scan():
    x = np.arange(40, dtype=np.int32)
    text = lowered(lambda x: cumulative(x, 5, lax.add, 0, reverse=True), x)
    assert steps(text) <= 3 * x.size
    assert_gives(text, [x], [x[::-1].cumsum(dtype=np.int32)[::-1] + 5 * (x + 1)])


def test_a_gpu_runs_a_scan_that_is_not_expanded():
    x = random_array(np.random.default_rng(0), (65, 3), np.int32)
    main = compiled(lowered(scans, x), "opencl", "--disable=expand-scans")
    assert_close(list(main(x)), expected_scans(x), tolerance=0)


@pytest.mark.parametrize("seed", range(4))
def test_wide_windows(seed):
    random = np.random.default_rng(seed)
    shape, axis = [5, 5], seed % 2
    shape[axis], extents, strides = int(random.integers(150, 400)), [2, 2], [1, 1]
    extents[axis], strides[axis] = int(random.integers(128, 150)), 1 + seed // 2
    padding = [tuple(map(int, random.integers(0, 3 + size // 4, 2))) for size in shape]
    x = random.integers(-99, 99, shape).astype(np.float32)
    x[0, 0] = np.nan

    def program(x):
        init, combine = (0.0, lax.add) if seed % 3 else (-np.inf, lax.max)
        return lax.reduce_window(x, init, combine, extents, strides, padding)

    text = lowered(program, x)
    assert steps(text) <= 20 * x.size
    expected = np.asarray(jax.jit(program)(x))
    for target in ("cpu", "opencl")[: 1 + (seed == 1)]:
        np.testing.assert_array_equal(compiled(text, target)(x), expected)


def test_a_box_filter_is_folded_one_axis_at_a_time():
    def program(x):
        return lax.reduce_window(x, 0, lax.add, (9, 14), (1, 2), [(4, 4), (3, 9)], (2, 1), (1, 2))

    x = random_array(np.random.default_rng(0), (20, 50), np.int32)
    text = lowered(program, x)
    assert steps(text) <= 2 * x.size * (9 + 14)
    assert_gives(text, [x], [np.asarray(jax.jit(program)(x))])
