"""Maps, reductions, scatters and sorts of awkward sizes agree with the reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import assert_close, compiled, exported, lowered, random_array, run

SHAPES = [(0, 5), (3, 0), (1, 1), (1, 67), (131, 1), (17, 1031), (257, 33)]


def many_kinds(x):
    centred = x - x.mean(-1, keepdims=True)
    return [
        jnp.tanh(x.T) * 2 + x.T[::-1],
        x.sum(0),
        jnp.max(x, initial=-9),
        jax.nn.softmax(x),
        centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1),
        jnp.pad(x, ((1, 2), (3, 0)), constant_values=5),
        jnp.concatenate([x, -x], 1),
    ]


@pytest.mark.parametrize("shape", SHAPES)
def test_static_sizes(shape):
    x = random_array(np.random.default_rng(0), shape)
    text = lowered(many_kinds, x)
    assert_close(run(text, x), run(text, x, target="reference"))


def test_dynamic_sizes(instruction_set):
    text, random = exported(many_kinds, "m, n"), np.random.default_rng(1)
    native = compiled(text, "cpu", f"--target-cpu={instruction_set}")
    reference = compiled(text, "reference")
    for shape in [*SHAPES[2:], *random.integers(1, 200, (20, 2)), (2, 70001)]:
        x = random_array(random, tuple(shape))
        assert_close(native(x), reference(x))


@pytest.mark.parametrize(("rows", "length"), [(1, 1), (3, 67), (37, 13)])
def test_ordered_kinds(instruction_set, rows, length):
    def function(x, at):
        return [
            jnp.argsort(x),
            jnp.sort(x, 0),
            jnp.argmax(x, 1),
            jnp.cumsum(x, 1),
            jnp.zeros((5, length), x.dtype).at[at].add(x, mode="drop"),
            x[at % rows],
        ]

    random = np.random.default_rng(rows)
    # Few distinct values, so that there are ties to keep in order.
    x = random_array(random, (rows, length), np.int32).astype(np.float32)
    at = random.integers(0, 7, rows, np.int32)
    text = lowered(function, x, at)
    results = compiled(text, "cpu", f"--target-cpu={instruction_set}")(x, at)
    assert_close(results, run(text, x, at, target="reference"), 0)


def test_a_long_sum_stays_accurate():
    x = np.full(1 << 22, 0.1, np.float32)
    assert run(lowered(jnp.sum, x), x)[0] == pytest.approx(x.sum(dtype=np.float64), rel=1e-5)
