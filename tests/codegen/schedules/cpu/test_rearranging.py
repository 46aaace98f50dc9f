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


@pytest.mark.parametrize("seed", range(18))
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


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap"])
def test_padding_from_the_image_itself_is_one_kernel(mode):
    assert dispatches_in(lowered(lambda x: jnp.pad(x, 3, mode), np.zeros((64, 256)))) == 1
