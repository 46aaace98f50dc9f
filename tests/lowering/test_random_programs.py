"""Seeded chains of ops that fuse, alias and loop in ways that no one chose."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import (
    after,
    assert_close,
    assert_matches_xla,
    interpret,
    lowered,
    on_xla,
    random_array,
)


def like(x, y):
    """The elements of `y`, repeated or cut to the shape of `x`."""
    return y if y.shape == x.shape else jnp.resize(y, x.shape)


STEPS = [
    lambda x, y: x + like(x, y),
    lambda x, y: jnp.tanh(x) * like(x, y),
    lambda x, y: jnp.maximum(x, y[:1, :1]),
    lambda x, y: x.T,
    lambda x, y: x[::-1],
    lambda x, y: x[:, ::2],
    lambda x, y: x.reshape(x.shape[::-1]),
    lambda x, y: x - x.mean(1, keepdims=True),
    lambda x, y: x * x.max(0),
    lambda x, y: x.sum(1, keepdims=True) + y[:1],
    lambda x, y: jnp.sin(x @ x.T),
    lambda x, y: jnp.cos(x.T @ like(x, y)),
    lambda x, y: jnp.pad(x, ((1, 0), (0, 2))),
    lambda x, y: jnp.concatenate([x, like(x, y)])[1:],
    lambda x, y: x.at[0].set(y[0, 0]),
    lambda x, y: x.at[jnp.array([0, -1, 0])].add(x[:1]),
    lambda x, y: lax.dynamic_update_slice(x, y[:1, :1], (1, 2)),
    lambda x, y: jnp.sort(x, 1),
    lambda x, y: jnp.cumsum(x, 0),
    lambda x, y: lax.fori_loop(0, 2, lambda n, z: z.at[n].mul(0.5)[::-1] + x, like(x, y)),
    lambda x, y: lax.fori_loop(0, 3, lambda n, z: (z[1], z[0] + y[0, 0]), (x, x))[0],
    lambda x, y: lax.cond(y[0, 0] > 0.123, lambda: x, lambda: -like(x, y)),
]


def random_program(seed, length=10):
    random = np.random.default_rng(seed)
    arguments = [random_array(random, random.choice([1, 2, 5, 8, 19], 2)) for _ in range(2)]
    steps = [(random.choice(STEPS), *random.integers(-min(n + 2, 4), 0, 2)) for n in range(length)]
    returned = [-1, *random.integers(0, length, 2)]

    def program(*arguments):
        values = list(arguments)
        for step, first, second in steps:
            values.append(step(values[first], values[second]))
        return [values[n] for n in returned]

    return program, *arguments


@pytest.mark.parametrize("seed", range(40))
def test_stream_ir_matches_xla(seed):
    program, *arguments = random_program(seed)
    module = after(lowered(program, *arguments), "allocate")
    assert_close(interpret(module, *arguments), on_xla(program, *arguments), 1e-4)


@pytest.mark.parametrize("seed", range(40, 52))
def test_both_targets_match_xla(seed):
    assert_matches_xla(*random_program(seed), tolerance=1e-4)
