"""Fits a small network to a curve. JAX writes the training step, and refc compiles and runs it."""

import jax
import jax.numpy as jnp
import numpy as np

import refc


def loss(params, x, y):
    hidden = jnp.tanh(x @ params["w1"] + params["b1"])
    return jnp.mean((hidden @ params["w2"] - y) ** 2)


@refc.jit
def step(params, x, y):
    value, gradients = jax.value_and_grad(loss)(params, x, y)
    return jax.tree.map(lambda p, g: p - 0.02 * g, params, gradients), value


random = np.random.default_rng(0)
x = np.linspace(-3, 3, 256, dtype=np.float32)[:, None]
params = {
    "w1": random.standard_normal((1, 32), np.float32),
    "b1": random.standard_normal(32, np.float32),
    "w2": np.zeros((32, 1), np.float32),
}
for count in range(2001):
    params, value = step(params, x, np.sin(x))
    if count % 500 == 0:
        print(f"step {count:4}: loss {value:.5f}")
