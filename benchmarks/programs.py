"""The benchmark's programs. Each takes `draw`, and gives a JAX function and its arguments."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

PROGRAMS = {}


def program(build):
    PROGRAMS[build.__name__] = build
    return build


def instantiate(name):
    random = np.random.default_rng(0)

    def draw(*shape, fan_in=1):
        return random.standard_normal(shape, np.float32) * np.float32(fan_in**-0.5)

    return PROGRAMS[name](draw)


@program
def square_matmul(draw):
    return jnp.matmul, [draw(1024, 1024), draw(1024, 1024)]


@program
def odd_matmul(draw):
    return lambda x, w, b: jax.nn.relu(x @ w.T + b), [draw(509, 773), draw(1021, 773), draw(1021)]


@program
def matrix_vector(draw):
    return jnp.matmul, [draw(1, 4096), draw(4096, 4096)]


@program
def row_softmax(draw):
    return jax.nn.log_softmax, [draw(2000, 1000)]


@program
def column_statistics(draw):
    return lambda x: (x.mean(0), x.std(0)), [draw(8000, 384)]


@program
def residual_block(draw):
    def convolve(x, kernel):
        return lax.conv(x, kernel, (1, 1), "SAME")

    def block(x, first, second):
        return jax.nn.relu(x + convolve(jax.nn.relu(convolve(x, first)), second))

    return block, [draw(4, 96, 28, 28), *(draw(96, 96, 3, 3, fan_in=864) for _ in range(2))]


@program
def encoder_layer(draw):
    tokens, heads, width = 197, 6, 384

    def layer(x, qkv, out, up, down):
        q, k, v = jnp.einsum("tw,wphd->phtd", jax.nn.standardize(x), qkv)
        mixed = jax.nn.softmax(q @ k.mT / 8) @ v
        x += jnp.einsum("htd,hdw->tw", mixed, out)
        return x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down

    shapes = (width, 3, heads, 64), (heads, 64, width), (width, 4 * width), (4 * width, width)
    return layer, [draw(tokens, width), *(draw(*shape, fan_in=width) for shape in shapes)]


@program
def autoencoder_step(draw):
    def step(x, *weights):
        def loss(weights):
            y = x
            for w in weights:
                y = jnp.tanh(y @ w)
            return jnp.square(y - x).mean()

        return [w - 0.01 * g for w, g in zip(weights, jax.grad(loss)(weights), strict=True)]

    shapes = (600, 200), (200, 40), (40, 200), (200, 600)
    return step, [draw(128, 600), *(draw(*shape, fan_in=shape[0]) for shape in shapes)]


@program
def gated_recurrence(draw):
    def run(inputs, weights):
        def step(state, x):
            gate, candidate = jnp.split(jnp.concatenate([state, x], 1) @ weights, 2, 1)
            return state + jax.nn.sigmoid(gate) * (jnp.tanh(candidate) - state), None

        return lax.scan(step, jnp.zeros((4, 96)), inputs)[0]

    return run, [draw(200, 4, 32), draw(128, 192, fan_in=128)]


@program
def heat_stencil(draw):
    def step(_, u):
        edged = jnp.pad(u, 1)
        return 0.2 * (u + edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2])

    return lambda u: lax.fori_loop(0, 20, step, u), [draw(500, 500)]
