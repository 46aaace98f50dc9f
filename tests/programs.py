"""Small JAX programs that between them reach every pass and every kind of dispatch."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.support import random_array


def training_step(x, w1, w2):
    def loss(w1, w2):
        return -jax.nn.log_softmax(jax.nn.relu(x @ w1) @ w2)[:, 0].mean()

    value, gradients = jax.value_and_grad(loss, (0, 1))(w1, w2)
    return value, w1 - 0.1 * gradients[0], w2 - 0.1 * gradients[1]


def attention(q, k, v):
    q, k, v = (t.reshape(9, 2, 5) for t in (q, k, v))
    scores = jnp.where(jnp.tri(9, dtype=bool), jnp.einsum("qhd,khd->hqk", q, k), -1e9)
    return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores), v).reshape(9, 10)


def convolution_and_pool(x, w):
    y = lax.conv_general_dilated(x, w, (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return lax.reduce_window(jax.nn.gelu(y), -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")


def recurrence(xs, h, w):
    def step(h, x):
        h = jnp.tanh(h @ w + x)
        return h, h.sum()

    return lax.scan(step, h, xs)


def swapping_loop(x, y):
    return lax.fori_loop(0, 3, lambda n, pair: (pair[1], pair[0].at[n].add(1)), (x, y))


def nested_control(x):
    def step(n, x):
        branches = [lambda x: x + 1, lambda x: x, lambda x: x[::-1] * 2]
        x = lax.switch(n % 3, branches, x)
        return lax.while_loop(lambda x: jnp.abs(x).sum() > 8, lambda x: x / 2, x)

    return lax.cond(x[0] > -9, lambda: lax.fori_loop(0, 5, step, x), lambda: x)


def updates_beside_reads(x, y):
    doubled = x * 2
    changed = lax.dynamic_update_slice(doubled, y, (jnp.argmax(y[0]), jnp.argmin(y[1])))
    return changed, doubled, x.at[1].set(x[0]), x, changed


def ranking(x):
    order = jnp.argsort(x[:, 0])
    return x[order], jnp.zeros(3).at[order % 3].add(x[:, 1]), jnp.concatenate([x] * 6)


_SHAPES = {
    training_step: [(5, 7), (7, 19), (19, 3)],
    attention: [(9, 10)] * 3,
    convolution_and_pool: [(2, 9, 7, 3), (3, 3, 3, 5)],
    recurrence: [(4, 6), (6,), (6, 6)],
    swapping_loop: [(5,), (5,)],
    nested_control: [(6,)],
    updates_beside_reads: [(6, 7), (2, 3)],
    ranking: [(11, 2)],
}
PROGRAMS = list(_SHAPES)


def arguments_of(program):
    random = np.random.default_rng(0)
    return [random_array(random, shape) for shape in _SHAPES[program]]
