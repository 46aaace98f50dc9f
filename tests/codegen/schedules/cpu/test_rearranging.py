"""Short rows, strides, padding and concatenation are right, and read only their operands."""

import ctypes
import mmap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import (
    assert_close,
    compiled,
    dispatches_in,
    exported,
    lowered,
    random_array,
    run,
)


def fenced(array, at_end):
    """A copy that starts or ends at a page which cannot be read."""
    page, size = mmap.PAGESIZE, -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for start in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    copy = memory[page + (size - array.nbytes) * at_end :][: array.nbytes].view(array.dtype)
    copy[:] = array.ravel()
    return copy.reshape(array.shape)


def rearranged(x, kind, n, low, high):
    rows = x[:, : x.shape[1] // n * n].reshape(len(x), -1, n)
    y = [
        lambda: jnp.repeat(x, n, 1),
        lambda: jnp.stack([x[:, ::-1] + k for k in range(n)], -1),
        lambda: x[:, :: n if low > 0 else -n],
        lambda: lax.pad(x, x[0, 0], [(0, 1, 0), (low, high, n % 3)]),
        lambda: jnp.pad(x, n, ["reflect", "edge", "wrap"][n % 3]),
        lambda: jnp.concatenate([x, x[:, :n] * 2, x[:, ::-1]], 1),
        lambda: x.at[:, 1::n].add(x[:, 1::n]),
        lambda: rows[..., ::-1] * rows.max(-1, keepdims=True),
        lambda: rows.transpose(0, 2, 1),
    ][kind]()
    return y.reshape(len(y), -1)


def check(function, x, text=None, *flags):
    text = text or lowered(function, x)
    native, expected = compiled(text, "cpu", *flags), run(text, x, target="reference")
    for at_end in (False, True):
        assert_close(native.results(fenced(x, at_end)), expected)


@pytest.mark.parametrize("seed", range(9))
def test_two_steps_at_seeded_sizes(seed):
    random = np.random.default_rng(seed)
    first, second = random.integers((2, -3, -3), (7, 9, 9), (2, 3)).tolist()
    kind, dtype = int(random.integers(9)), [np.float32, np.int8, np.float64][seed % 3]
    x = random_array(random, random.integers((8, 300), (40, 700)), dtype)
    check(lambda x: rearranged(rearranged(x, seed % 9, *first), kind, *second), x)


def test_short_rows_of_a_dynamic_batch(instruction_set):
    def function(m):
        return m @ m, jnp.stack([m[:, 0, 0], m[:, 2, 1]], -1), jnp.repeat(m[:, 1] > 0, 2, 1)

    text = exported(function, "batch, 3, 3")
    for batch in (5, 3001):
        x = random_array(np.random.default_rng(batch), (batch, 3, 3))
        check(function, x, text, f"--target-cpu={instruction_set}")


def test_the_gradient_of_a_padded_pool():
    def pooled(x):
        return (lax.reduce_window(x, -jnp.inf, lax.max, (3, 3), (2, 2), "SAME") ** 2).sum()

    check(jax.grad(pooled), random_array(np.random.default_rng(0), (21, 203)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.repeat(x, 3, 1),
        lambda x: jnp.stack([x, -x], -1),
        lambda x: lax.pad(x, np.float32(0), [(0, 0, 0), (2, 2, 1)]),
    ],
)
def test_interleaving_takes_shuffles(function, tmp_path):
    compiled(
        lowered(function, np.zeros((64, 256), np.float32)), "cpu", f"--dump-kernels={tmp_path}"
    )
    assert any("shuffle" in path.read_text() for path in tmp_path.glob("map*"))


def columns(x, n):
    return x[:, : x.shape[1] // n * n].reshape(-1, n)


def places(x):
    return (x[0] * 9).astype(np.int32)


@pytest.mark.parametrize(
    "function",
    [
        jnp.rot90,
        lambda x: columns(x, 6) @ x[:6, :2],
        jnp.fft.fftshift,
        lambda x: x[:, ::2].T,
        lambda x: x.T[:, places(x)],
        lambda x: (columns(x, 5).max(0), columns(x, 6).reshape(-1, 2, 3).sum(0) * 2),
        lambda x: jnp.concatenate([columns(x, 3), columns(x, 3)[:, :1]], 1),
        lambda x: x[:7, :3].at[places(x)].add(x[:3].T),
        lambda x: lax.complex(x, x[::-1]) * lax.complex(x, -x),
    ],
)
def test_other_strides(function):
    check(function, random_array(np.random.default_rng(0), (53, 307)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.pad(x, 3, "reflect"),
        lambda x: jnp.pad(x, 3, "wrap"),
        lambda x: jnp.repeat(jnp.repeat(x, 2, 0), 2, 1),
        lambda x: jnp.cross(x[:, :3], x[:, 3:6]),
        lambda x: lax.complex(x, x) * 2,
    ],
)
def test_it_is_one_kernel(function):
    x = random_array(np.random.default_rng(0), (400, 16))
    assert dispatches_in(lowered(function, x)) == 1
    check(function, x)
